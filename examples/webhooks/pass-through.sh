#!/bin/sh
# Hands each production deploy to a callback, unchanged.
set -eu
HUB=${HUB:-http://127.0.0.1:7000}
RECEIVER=${RECEIVER:-http://127.0.0.1:8080}
AUTH="Authorization: Bearer ${HUB_TOKEN:-$(hubctl token)}" # Registering needs a token.

endpoint=$(curl -sSf -H "$AUTH" "$HUB/endpoint" -d '{"type": "deploy", "tags": ["shop", "env:prod"]}' | tr -d '"')

curl -sSf -H "$AUTH" "$HUB/subscription" -d '{
  "type": "deploy",
  "tags": ["env:prod"],
  "handler": {"name": "pass-through", "config": {"callback": "'"$RECEIVER"'/deployed"}}
}'

curl -sSf "$HUB/publish/$endpoint" -d '{"version": "4.2", "build": 9007199254740993}'
