package confine

func olderAttributeCalls() []attributeCall { return nil }
