#!/bin/sh
# Sends the hub at $1 a webhook, signed as GitHub signs one.
set -eu
body='{"ref":"refs/heads/main","after":"4f1c2d9"}'
signature=$(printf %s "$body" | openssl dgst -sha256 -hmac "$GITHUB_SECRET" | sed 's/.* //')
curl -fsS "$1/hooks/github" \
  -H 'Content-Type: application/json' \
  -H 'X-GitHub-Event: push' \
  -H "X-Hub-Signature-256: sha256=$signature" \
  --data-binary "$body"
