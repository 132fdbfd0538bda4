package store

import "fmt"

// Migration is one change to a store's tables.
//
// Processes of older releases go on using a store after it is migrated. So a
// migration only adds tables, indexes and functions: those processes check the
// tables that they know, and insert into them by position. They also refuse a
// document with a member that they do not know, which is right for a new limit
// and for nothing else.
type Migration struct {
	SQL string
	// Breaking marks a change that older releases must not work with. It raises
	// the format, which they check, and is not made while any run is live.
	Breaking bool
}

// Migrations is every change since format 1, in order. A store counts those that
// it has had. One that has had more than are listed is usable, if its format is.
type Migrations []Migration

// Format is that of a store which has had them all.
func (all Migrations) Format() int64 {
	format := int64(1)
	for _, m := range all {
		if m.Breaking {
			format++
		}
	}
	return format
}

// CheckFormat refuses a store that has had a breaking change which is not listed.
func (all Migrations) CheckFormat(format int64) error {
	if format > all.Format() {
		return fmt.Errorf("has format %d, from a newer release; this one reads format %d, so upgrade deadbolt", format, all.Format())
	}
	return nil
}

// Pending returns the statements for a store that has had so many migrations.
// It calls countLive only for a breaking one, and refuses if any run is live.
func (all Migrations) Pending(done int64, countLive func() (int64, error)) (sql string, err error) {
	for _, m := range all[done:] {
		sql += m.SQL + ";"
	}
	if all[:done].Format() == all.Format() {
		return sql, nil
	}
	live, err := countLive()
	if err == nil && live > 0 {
		err = fmt.Errorf("the store must be upgraded to format %d, which would end %d runs of an older release; "+
			"wait for them, or stop them with that release", all.Format(), live)
	}
	return sql, err
}
