#!/bin/sh
# Makes a sample store with the deadbolt on PATH. Usage: make-sample.sh NEW-FOLDER
# sample_test.go says what every sample must hold. Only add to this script, since
# that test also reads the samples of earlier formats. Never remake a released sample.
set -eu
mkdir "$1"
sample=$(cd "$1" && pwd)
work=$(mktemp -d /tmp/sample.XXXXXX)
trap 'rm -rf "$work"' EXIT
cd "$work"
export DEADBOLT_DB="$work/gate.db" DEADBOLT_EVENTS="$work/events.jsonl" DEADBOLT_HOST=sample
tomorrow=$(($(date +%s) + 86400))

issue() { deadbolt issue --agent "$1" --hard-deadline-at "${2:-$tomorrow}" --lease-ttl-secs 86400; }

issue halted
deadbolt halt --reason "a drill"
deadbolt rearm

deadbolt run --agent completed --name nightly --label team=search --containment subreaper \
	--tools read --price read=0.25 -- sh -c 'deadbolt admit read && ! deadbolt admit write'
deadbolt run --agent failed --containment subreaper -- sh -c 'exit 3' || [ $? = 3 ]

issue overdue $(($(date +%s) + 2))
issue killed
deadbolt kill killed
issue paused
deadbolt pause paused
deadbolt supervise --agent supervised --lease-ttl-secs 86400
deadbolt supervisor issue supervised --id renewer --ttl-secs 86400 --out renewer.secret

issue active
deadbolt policy active --tools 'read,shell,send,deploy,delete' --dest '*.example.com' \
	--offline-tools 'read,shell,send,deploy,delete' --irreversible deploy,delete --spend-cap 20 --price read=0.5 --max-calls 100
deadbolt register-child --parent active --agent child --lease-ttl-secs 86400
deadbolt clip shell active
deadbolt approve active --tool delete
deadbolt credential issue active --id worker --ttl-secs 86400 --out worker.secret
deadbolt credential issue active --id revoked --ttl-secs 86400 --out revoked.secret
deadbolt credential revoke --id revoked

printf '{"version":1,"agent_id":"active","tool":"send","arguments":{"to":"a@example.com"},"nonce":"n-1","expires_at":%s}\n' \
	$(($(date +%s) + 3000)) >action.json
deadbolt action approve --file action.json --fingerprint "$(deadbolt action inspect --file action.json | grep -o 'sha256:[0-9a-f]*')"

# A call through the proxy leaves a request, with its arguments, in the inbox.
echo '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"deploy","arguments":{"to":"staging"}}}' |
	deadbolt mcp-proxy --agent active --containment subreaper -- cat

sleep 3 # overdue's deadline passes
deadbolt verify --json >verified.json
date +%s >made
cp gate.db gate.db-wal events.jsonl action.json ./*.secret verified.json made "$sample"
