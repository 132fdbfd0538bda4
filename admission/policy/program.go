package policy

// Program is what a start runs.
type Program struct {
	// Names are all that the program is known by: the path of its file as it was
	// given, that path after links, and argv[0]. Only their last elements count.
	Names []string `json:"names"`
	// Words are the arguments after argv[0].
	Words []string `json:"words,omitzero"`
	// More says that further words follow, which could not be read.
	More bool `json:"more,omitzero"`
}
