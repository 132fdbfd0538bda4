# Lints and type-checks the Python, Hermes and Node clients, and the mod for Claude Code.
. .ci/interop.d/client.sh
conda_install mypy 2.3.0
conda_install ruff 0.16.9

config=sidecar/python/pyproject.toml
ruff check --no-cache --config $config sidecar/python sidecar/hermes
ruff format --no-cache --config $config --check sidecar/python sidecar/hermes
mypy --config-file $config --cache-dir "$TOOLS/mypy-cache" --python-executable "$INTEROP_AGENTS_PYTHON" \
	sidecar/python/deadbolt_*/ sidecar/python/evaluate.py sidecar/hermes/deadbolt

cd sidecar/node || exit
npm ci --loglevel=error --no-audit --no-fund --ignore-scripts
npx eslint .
npx tsc

mod=../../supervisor/agents/claude_mod.js
npx eslint --stdin --stdin-filename claude_mod.mjs <$mod
npx tsc --ignoreConfig --noEmit --strict --checkJs --target es2022 --types '' $mod
