# The vendors' official SDKs, which the meter's tests run against a mock model.
command -v npm >/dev/null || apt_install nodejs npm
sdk_packages=(@anthropic-ai/sdk@1.25.0 openai@6.49.0 @google/genai@2.32.0)
export INTEROP_SDKS=$TOOLS/sdks
if [[ $(cat "$INTEROP_SDKS/installed" 2>/dev/null) != "${sdk_packages[*]}" ]]; then
	mkdir -p "$INTEROP_SDKS"
	npm install --silent --prefix "$INTEROP_SDKS" --no-audit --no-fund --ignore-scripts "${sdk_packages[@]}"
	echo "${sdk_packages[*]}" >"$INTEROP_SDKS/installed"
fi
