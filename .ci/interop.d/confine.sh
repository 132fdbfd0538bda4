# The confinement tests run the real agents and build tools, and two other sandboxes.
. .ci/interop.d/hook.sh
apt_install curl git python3 bubblewrap socat ripgrep
srt=$TOOLS/sandbox-runtime-0.0.78
if [ ! -e "$srt/.installed" ]; then
	npm install --silent --no-audit --no-fund --prefix "$srt" @anthropic-ai/sandbox-runtime@0.0.78
	touch "$srt/.installed"
fi
export INTEROP_SRT=$srt/node_modules/.bin/srt
