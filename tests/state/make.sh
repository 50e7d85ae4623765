#!/bin/sh
# Makes a state folder with an older idlewake, and saves it as text in OUT. It needs curl and python3.
# Usage: make.sh OLD_BINARY TEST_APP OUT, each an absolute path.
set -eu
old=$1 out=$3
export TEST_APP="$2"
work=$(mktemp -d)
mkdir -p "$work/shop/web" "$work/blog"
cd "$work/shop"

cat >idlewake.yaml <<'END'
project: shop
cron: [{url: /report, schedule: every 100000 hours}]
services:
  default: {file: web/app.yaml, password: project-word}
  counted: {entrypoint: exec $TEST_APP, pass_env: [TEST_APP], per_version: [journal], manual_scaling: {instances: 1}}
  halted: {entrypoint: exec $TEST_APP, pass_env: [TEST_APP]}
END
web() {
    printf '%s\n' 'entrypoint: exec $TEST_APP' 'pass_env: [TEST_APP]' 'automatic_scaling: {}' 'env_file: secrets.env' \
        "env_variables: {RELEASE: $1}" 'persist: [notes/]' 'per_version: [journal]' \
        'handlers: [{url: /notes, static_dir: notes}]' >web/app.yaml
}
web folder
echo TOKEN=first >web/secrets.env
printf '%s\n' 'service: blog' 'entrypoint: exec $TEST_APP' 'pass_env: [TEST_APP]' 'password_file: word' \
    'persist: [posts/]' 'per_version: [journal]' 'handlers: [{url: /posts, static_dir: posts}]' >../blog/app.yaml
echo blog-word >../blog/word
mkdir web/notes ../blog/posts
printf note >web/notes/a
printf post >../blog/posts/a

cli() { "$old" --state state "$@"; }
"$old" serve --state state --listen 127.0.0.1:0 &
proxy=$!
trap 'kill $proxy 2>/dev/null || true' EXIT
until cli status >/dev/null 2>&1; do sleep 0.1; done
address=$(cli status --json | python3 -c 'import json, sys; print(json.load(sys.stdin)["listeners"][0])')

for release in second third; do
    web $release
    cli deploy --service default
done
web folder
cli traffic default v2=25 v3=75 --by ip
cli deploy ../blog
curl -fsS -u :project-word "http://$address/?append=notes/a"
curl -fsS -u :blog-word -H 'Host: blog.localhost' "http://$address/?append=posts/a"
printf kept >state/data/default/file
cli scale counted 2
cli stop halted
cli cron run 1
kill $proxy
wait $proxy

mkdir -p "$out"
python3 - >"$out/state.sql" <<'END'
import sqlite3
database = sqlite3.connect("state/state.db")
print("\n".join(database.iterdump()))
print("PRAGMA user_version = %d;" % database.execute("PRAGMA user_version").fetchone())
END
find . -type l -printf '%P %l\n' | sed "s|$PWD/||" | sort >"$out/links"
find . -type l -delete -o -name journal -delete
rm -r state/state.db state/logs
find . -type d -empty -delete
cp -r . "$out/project"
rm -r "$work"
