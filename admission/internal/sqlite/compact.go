package sqlite

// Reclaim follows the dropping of many records. It empties the log, whose old
// frames still hold them, and has Close shrink the database.
func (s *Store) Reclaim() {
	emptied := s.EmptyLog()
	p := &s.checkpointer
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scrub, p.compact = p.scrub || !emptied, true
}

// compact rewrites the database without its free pages, if they are a tenth of it
// or more. It gives up at once if anybody else has the store open, since a
// database that shrinks under them is taken for one that was cut short. Nor is
// any other failure reported: free pages are used again.
func compact(path string) {
	c, err := openConn(path, "PRAGMA busy_timeout=0;PRAGMA locking_mode=EXCLUSIVE;"+pragmas+";PRAGMA temp_store=FILE")
	if err != nil {
		return
	}
	defer c.close()
	worthwhile, _ := c.integer("SELECT freelist_count*10>=page_count FROM pragma_freelist_count,pragma_page_count")
	if worthwhile == 1 {
		c.checkpointOnClose(true)
		_ = c.script("VACUUM")
	}
}
