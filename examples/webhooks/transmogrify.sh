#!/bin/sh
# Splits each order into one event for each of its lines, with a script.
set -eu
HUB=${HUB:-http://127.0.0.1:7000}
RECEIVER=${RECEIVER:-http://127.0.0.1:8080}
AUTH="Authorization: Bearer ${HUB_TOKEN:-$(hubctl token)}" # Registering needs a token.

endpoint=$(curl -sSf -H "$AUTH" "$HUB/endpoint" -d '{"type": "order", "tags": ["shop"]}' | tr -d '"')

curl -sSf -H "$AUTH" "$HUB/subscription" -d '{
  "type": "order",
  "handler": {
    "name": "transmogrify",
    "config": {
      "script": "function(sub_tags, pub_tags, data) { for (const sku of data.lines) publish(\"pick\", pub_tags, {order: data.id, sku}) }"
    }
  }
}'

curl -sSf -H "$AUTH" "$HUB/subscription" -d '{
  "type": "pick",
  "handler": {"name": "pass-through", "config": {"callback": "'"$RECEIVER"'/warehouse"}}
}'

curl -sSf "$HUB/publish/$endpoint" -d '{"id": 17, "lines": ["kettle", "teapot"]}'
