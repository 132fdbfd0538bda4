//go:build interop && linux

package acceptance_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/fleet"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

func TestInteropFleetOnOtherMachines(t *testing.T) {
	t.Parallel()
	server, w := fleet.NewServer(t), harness.New(t)

	t.Run("psql's parameters", func(t *testing.T) {
		w := fleet.Join(w.With(t), "ant", server.URL()+"&keepalives=1&keepalives_idle=30&keepalives_interval=5&keepalives_count=3"+
			"&gssencmode=prefer&fallback_application_name=fallen&tcp_user_timeout=9000")
		run := fleetRun(w, "named", "exec sleep 171")
		gateWant(t, "the name", server.SQL("fleet", "SELECT min(application_name) FROM pg_stat_activity WHERE usename='runner'"), "fallen")
		w.OK("kill", "named")
		run.Wait()
		for _, host := range []string{"db.invalid", ""} {
			fleet.Join(w, "ant", strings.Replace(server.URL(), server.Host, host, 1)+"&sslmode=require&hostaddr="+server.Host).OK("ps")
		}
		fleetRefused(w, server.URL()+"&gssencmode=require", "gssencmode", "only with TLS")
		fleetRefused(w, server.URL()+"&keepalives_idle=soon", "keepalives_idle")
		fleetRefused(w, server.URL()+"&hostaddr=localhost", "numeric address")
	})

	t.Run("a pooler in session mode", func(t *testing.T) {
		w, url := w.With(t), strings.TrimSuffix(server.PoolerWith("pool_mode = session", "default_pool_size = 2"), "?sslmode=disable")
		fleetRefused(w, url, "session mode", "pool_mode = transaction")
		w.OK("ps")
		for range 2 { // other programs take its connections
			c, err := pgconn.Connect(t.Context(), url)
			fleetOK(t, err)
			defer c.Close(t.Context())
			fleetOK(t, c.Ping(t.Context()))
		}
		w.Setenv("DEADBOLT_DB", url+"?connect_timeout=2")
		halt := w.Run("halt").Exits(1).StderrHas("pool_mode = transaction")
		halt.Check(!strings.Contains(halt.Stderr, "TLS"), "it blames TLS")
	})

	t.Run("a renamed host without its server", func(t *testing.T) {
		w := fleet.Join(w.With(t), "at-home", server.URL())
		run := fleetRun(w, "laptop", "exec sleep 171")
		server.Stop()
		w.Setenv("DEADBOLT_HOST", "at-work")
		w.Run("halt").Exits(1).StderrHas("not recorded", "host at-home: confirmed")
		run.Wait().Exits(137)
	})
}
