package sqlite

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

// SQLite leaves stray copies of the rows that it moves between pages, so deleting
// a detail does not erase it. Each chain's details are therefore enciphered with
// a key that can be erased, as it is padded like the arguments of a request. That
// hides nothing from one who can read the store.
//
// The trigger also serves a prune by a release that knows of no details.
const detailsSchema = `CREATE TABLE details(seq INTEGER PRIMARY KEY,detail BLOB) STRICT;
CREATE TABLE detail_keys(chain TEXT UNIQUE,pad BLOB,key BLOB) STRICT;
CREATE TRIGGER records_pruned AFTER DELETE ON records BEGIN DELETE FROM details WHERE seq=old.seq;END`

// detailKey returns nil if the chain has none.
func (r *reader) detailKey(chain string) (key cipher.Block, err error) {
	err = r.c.query("SELECT key FROM detail_keys WHERE chain=?", func(row row) error {
		key, err = aes.NewCipher(row.bytes(0))
		if err != nil {
			return damaged("the key of the arguments recorded for run %s cannot be read", chain)
		}
		return nil
	}, chain)
	return key, err
}

// crypt enciphers or deciphers the detail of record seq.
func crypt(key cipher.Block, seq int64, detail []byte) []byte {
	if key == nil || len(detail) == 0 {
		return nil
	}
	var counter [aes.BlockSize]byte
	binary.BigEndian.PutUint64(counter[:], uint64(seq))
	out := make([]byte, len(detail))
	cipher.NewCTR(key, counter[:]).XORKeyStream(out, detail)
	return out
}

func (w *writer) addDetail(r *store.Record) error {
	key, err := w.detailKey(r.Chain)
	if key == nil && err == nil {
		secret := make([]byte, 16)
		rand.Read(secret)
		key, _ = aes.NewCipher(secret) // its length is right
		err = w.c.exec("INSERT INTO detail_keys VALUES(?,zeroblob(?),?)", r.Chain, int64(pageSize), secret)
	}
	if err != nil {
		return err
	}
	return w.c.exec("INSERT INTO details VALUES(?,?)", r.Seq, crypt(key, r.Seq, r.Detail))
}
