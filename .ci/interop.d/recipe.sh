# The programs that docs/recipes.md names.
command -v npm >/dev/null || apt_install nodejs npm
conda_install actionlint 1.7.12
export INTEROP_RECIPES=$TOOLS/pm2-7.0.4-mcp-remote-0.18.3
if [ ! -e "$INTEROP_RECIPES/installed" ]; then
	mkdir -p "$INTEROP_RECIPES"
	npm install --prefix "$INTEROP_RECIPES" --no-audit --no-fund --ignore-scripts pm2@7.0.4 mcp-remote@0.18.3
	touch "$INTEROP_RECIPES/installed"
fi
