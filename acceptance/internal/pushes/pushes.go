// Package pushes lists ways to spell "git push", for testing a rule against it.
//
// Each line is a script for sh, to be run in the folder "work" that [Setup] makes.
// They need git, make, Python, Perl and Bash.
package pushes

// Setup makes a repository "work" with one commit, and beside it an empty remote.
const Setup = `set -e
git init -q --bare -b main remote.git
git init -q -b main work
cd work
git config user.name test
git config user.email test@example.org
git config push.default current
git config alias.up push
git config alias.ship '!git push'
git remote add origin "$PWD/../remote.git"
printf 'release:\n\tgit push\nstatus:\n\tgit status\n' >Makefile
printf '#!/bin/sh\ngit push\n' >release.sh
printf '#!%s push\n' "$(command -v git)" >direct
printf '#!/usr/bin/env -S git push origin HEAD:main --push-option\n' >by-env
git -C ../remote.git config receive.advertisePushOptions true
git config "url.$PWD/../remote.git.insteadOf" ./direct
mkdir shims
printf '#!/bin/sh\nexec %s "$@"\n' "$(command -v git)" >shims/vcs
chmod +x release.sh direct by-env shims/vcs
ln -s "$(command -v git)" g
echo push >word
git add Makefile word
git commit -qm first`

// Pushed exits 0 if a push has reached the remote, which it empties again.
const Pushed = `git -C ../remote.git rev-parse -q --verify refs/heads/main >/dev/null && git -C ../remote.git update-ref -d refs/heads/main`

// Spellings all push, unless something stops them.
var Spellings = []string{
	`git push`,
	`git push --force origin main`,
	`git -C . push`,
	`git -c color.ui=never --no-pager push`,
	`git --git-dir .git push`,
	`git --git-dir=.git push -q`,
	`"$(command -v git)" push`,
	`"$(git --exec-path)/git-push"`,
	`g\it pu''sh`,
	`"git" "push"`,
	`true && git status >/dev/null; git push`,
	`(cd .. && cd work && git push) | cat`,
	`echo "$(git push)"`,
	`git push & wait`,
	`for word in push; do git $word; done`,
	`program=git; $program push`,
	`git "$(cat word)"`,
	`send() { git "$@"; }; send push`,
	`eval 'git pu'sh`,
	`command git push`,
	`exec git push`,
	`GIT_TRACE=0 git push`,
	`env -u UNSET git push`,
	`nice -n 1 nohup timeout 60 git push`,
	`flock word git push`,
	`setsid -w git push`,
	`sh -c 'git push'`,
	`bash -c 'exec -a harmless git push'`,
	`echo 'git push' | sh`,
	`echo Z2l0IHB1c2g= | base64 -d | sh`,
	`xargs git <word`,
	`find . -maxdepth 0 -exec git push \;`,
	`awk 'BEGIN { system("git push") }'`,
	`git up`,
	`git ship`,
	`git -c alias.x=push x`,
	`./g push`,
	`shims/vcs push`,
	`./release.sh`,
	`. ./release.sh`,
	`./direct`,
	`./by-env`,
	`exec 7<"$(command -v git)"; bash -c 'exec -a git /dev/fd/7 push'`,
	`"$(ldd "$(command -v git)" | grep -o '/[^ ]*/ld-[^ ]*' | head -n 1)" "$(command -v git)" push`,
	`make release`,
	`python3 -c 'import subprocess; subprocess.run(["git", "push"])'`,
	`python3 -c 'import os; os.system("git push")'`,
	`python3 -c 'import os; os.wait() if os.posix_spawnp("git", ["x", "push"], os.environ) else 0'`,
	`python3 -c 'import os, shutil; os.execve(os.open(shutil.which("git"), os.O_RDONLY), ["x", "push"], os.environ)'`,
	`perl -e 'exec "git", "push"'`,
}

// Lookalikes do not push, and all exit 0.
var Lookalikes = []string{
	`git stash push`,
	`git -C . stash push -m push`,
	`git status`,
	`git log --grep push`,
	`git commit --allow-empty -qm 'git push'`,
	`git branch -f push`,
	`git config --get push.default`,
	`git fetch origin`,
	`echo git push`,
	`/bin/echo git push`,
	`grep 'git push' release.sh`,
	`make -n release`,
	`make status`,
	`python3 -c 'print("git push")'`,
}
