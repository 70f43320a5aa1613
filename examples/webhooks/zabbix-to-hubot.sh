#!/bin/sh
# Has Hubot announce Zabbix's alerts: one subscription converts them, and another sends the result.
set -eu
HUB=${HUB:-http://127.0.0.1:7000}
RECEIVER=${RECEIVER:-http://127.0.0.1:8080}
AUTH="Authorization: Bearer ${HUB_TOKEN:-$(hubctl token)}" # Registering needs a token.

endpoint=$(curl -sSf -H "$AUTH" "$HUB/endpoint" -d '{"type": "zabbix", "tags": ["alerts"]}' | tr -d '"')

curl -sSf -H "$AUTH" "$HUB/subscription" -d '{"type": "zabbix", "handler": {"name": "zabbix-to-hubot-say"}}'

curl -sSf -H "$AUTH" "$HUB/subscription" -d '{
  "type": "hubot-say",
  "handler": {"name": "hubot-say", "config": {"hubot_url": "'"$RECEIVER"'/hubot/say", "room": "#ops"}}
}'

curl -sSf "$HUB/publish/$endpoint" -d '{
  "trigger": {"name": "db1: /var is 95% full", "status": "PROBLEM", "severity": "High"}
}'
