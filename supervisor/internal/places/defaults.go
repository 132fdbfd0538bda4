package places

import (
	"cmp"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
)

// kernelPlaces hold the cgroups, and the settings of other processes.
var kernelPlaces = []confine.Place{{Path: "/proc", Access: confine.Readable}, {Path: "/sys", Access: confine.Readable}}

// devices leave out disks, cameras and the user's other terminals. POSIX semaphores live in /dev/shm.
var devices = []confine.Place{
	{Path: "/dev"},
	{Path: "/dev/null", Access: confine.Writable},
	{Path: "/dev/zero", Access: confine.Writable},
	{Path: "/dev/full", Access: confine.Writable},
	{Path: "/dev/random", Access: confine.Writable},
	{Path: "/dev/urandom", Access: confine.Writable},
	{Path: "/dev/tty", Access: confine.Writable},
	{Path: "/dev/ptmx", Access: confine.Writable},
	{Path: "/dev/pts/ptmx", Access: confine.Writable},
	{Path: "/dev/shm", Access: confine.Writable},
}

// The credentials in a home, in its folder for configuration and in its folder for data.
const (
	homeCredentials = `.gnupg .netrc .git-credentials .pgpass .postgresql .my.cnf .vault-token .password-store .pki
		.aws .azure .kube .oci .terraform.d/credentials.tfrc.json .docker
		.pypirc .gem/credentials .cargo/credentials .cargo/credentials.toml .m2/settings.xml .cache/huggingface/token
		.mozilla .thunderbird snap/firefox snap/chromium .var/app .bash_history .zsh_history`
	configCredentials = `gcloud gh glab-cli hub git/credentials doctl rclone op sops containers/auth.json
		google-chrome chromium microsoft-edge BraveSoftware vivaldi opera mozilla`
	dataCredentials = `keyrings kwalletd`
)

// credentialVariables name credentials that are kept elsewhere.
const credentialVariables = `GNUPGHOME NETRC PGPASSFILE AWS_SHARED_CREDENTIALS_FILE AZURE_CONFIG_DIR CLOUDSDK_CONFIG
	GOOGLE_APPLICATION_CREDENTIALS KUBECONFIG DOCKER_CONFIG GH_CONFIG_DIR`

func (j Job) credentials() (paths []string) {
	add := func(folder, names string) {
		for name := range strings.FieldsSeq(names) {
			paths = append(paths, filepath.Join(folder, name))
		}
	}
	homes := j.homes()
	for _, home := range homes {
		add(home, homeCredentials)
		add(filepath.Join(home, ".config"), configCredentials)
		add(filepath.Join(home, ".local", "share"), dataCredentials)
		// Without a secret it may still name the registry, which npm needs.
		npmrc := filepath.Join(home, ".npmrc")
		if text := readSmall(npmrc); text != "" && regexp.MustCompile(`_auth|_password|://.*@`).MatchString(text) {
			paths = append(paths, npmrc)
		}
	}
	add(j.Getenv("XDG_CONFIG_HOME"), configCredentials)
	add(j.Getenv("XDG_DATA_HOME"), dataCredentials)
	add(j.Getenv("XDG_RUNTIME_DIR"), "containers/auth.json")
	add("/run", "secrets")
	for name := range strings.FieldsSeq(credentialVariables) {
		paths = append(paths, filepath.SplitList(j.Getenv(name))...)
	}
	// Each hidden place costs the folders above it their new files, so only keys are hidden in advance.
	paths = slices.DeleteFunc(append(paths, j.Secret...), func(path string) bool {
		return !filepath.IsAbs(path) || path == os.DevNull || !exists(path)
	})
	for _, home := range homes {
		add(home, ".ssh")
	}
	return paths
}

// homes returns the job's home, and this user's own if the job is given another.
func (j Job) homes() []string {
	homes := []string{j.Getenv("HOME"), os.Getenv("HOME")}
	if account, err := user.Current(); err == nil {
		homes = append(homes, account.HomeDir)
	}
	slices.Sort(homes)
	return slices.DeleteFunc(slices.Compact(homes), func(home string) bool { return !filepath.IsAbs(home) || !exists(home) })
}

// caches returns the build caches that exist, and makes those of the tools on the job's PATH.
// The rest of ~/.cache holds much that runs outside a job, as a shell's prompt does.
func (j Job) caches() (paths []string) {
	home := j.Getenv("HOME")
	cache := cmp.Or(j.Getenv("XDG_CACHE_HOME"), home+"/.cache")
	data := cmp.Or(j.Getenv("XDG_DATA_HOME"), home+"/.local/share")
	goPath, _, _ := strings.Cut(cmp.Or(j.Getenv("GOPATH"), home+"/go"), ":")
	cargo := cmp.Or(j.Getenv("CARGO_HOME"), home+"/.cargo")
	for _, c := range []struct{ program, variable, path string }{
		{"go", "GOCACHE", cache + "/go-build"},
		{"go", "GOMODCACHE", goPath + "/pkg/mod"},
		{"go", "", goPath + "/pkg/sumdb"},
		{"golangci-lint", "GOLANGCI_LINT_CACHE", cache + "/golangci-lint"},
		{"npm", "npm_config_cache", home + "/.npm"},
		{"npm", "", cache + "/node-gyp"},
		{"yarn", "YARN_CACHE_FOLDER", cache + "/yarn"},
		{"pnpm", "", cache + "/pnpm"},
		{"pnpm", "", data + "/pnpm/store"},
		{"pip3", "PIP_CACHE_DIR", cache + "/pip"},
		{"uv", "UV_CACHE_DIR", cache + "/uv"},
		{"poetry", "POETRY_CACHE_DIR", cache + "/pypoetry"},
		{"cargo", "", cargo + "/registry"},
		{"cargo", "", cargo + "/git"},
		{"mvn", "", home + "/.m2/repository"},
		{"ccache", "CCACHE_DIR", cache + "/ccache"},
	} {
		path := cmp.Or(j.Getenv(c.variable), j.Getenv(strings.ToUpper(c.variable)), c.path)
		if !filepath.IsAbs(path) || home == "" && path == c.path {
			continue
		}
		if exists(path) || j.Has(c.program) && os.MkdirAll(path, 0o700) == nil {
			paths = append(paths, path)
		}
	}
	return append(paths, slices.DeleteFunc(slices.Clone(j.Own), func(path string) bool { return !exists(path) })...)
}

// Has reports whether a program is on the job's PATH.
func (j Job) Has(program string) bool {
	return slices.ContainsFunc(filepath.SplitList(j.Getenv("PATH")), func(dir string) bool { return exists(filepath.Join(dir, program)) })
}

// Getenv returns one of the job's variables.
func (j Job) Getenv(name string) string {
	for _, pair := range j.Env {
		if len(pair) > len(name) && pair[len(name)] == '=' && strings.HasPrefix(pair, name) {
			return pair[len(name)+1:]
		}
	}
	return ""
}
