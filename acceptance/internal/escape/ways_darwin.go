package escape

// Nothing confines a job on macOS.
func ways() []Way { return nil }

func allowTracing() {}
