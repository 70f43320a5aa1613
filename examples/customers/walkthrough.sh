#!/bin/sh
# Registers a customer's URL, publishes to it, looks at the attempts, rotates
# the signing secret and sends an event again. First run, each in a terminal:
#
#   go run ./examples/webhooks
#   SHOP_TOKEN=the-token-of-the-shop hubd --config examples/customers/hub.yaml
#
# Then, with hubctl on the PATH:
#
#   SHOP_TOKEN=the-token-of-the-shop HUB_SOCKET=examples/customers/hub-data/hubd.sock \
#     examples/customers/walkthrough.sh
set -eu
HUB=${HUB:-http://127.0.0.1:7000}
RECEIVER=${RECEIVER:-http://127.0.0.1:8080}
# Make real ones with: echo whsec_$(openssl rand -base64 32)
OLD_SECRET=whsec_dGhlIGZpcnN0IHNlY3JldCBvZiBjdXN0b21lciA3
NEW_SECRET=whsec_dGhlIHNlY29uZCBzZWNyZXQgb2YgY3VzdG9tZXIgNw==

as_shop() { curl -sSf -H "Authorization: Bearer $SHOP_TOKEN" "$@"; }

# register SECRETS creates the subscription, or replaces it in place.
register() {
  as_shop -X PUT "$HUB/subscription/customer-7" -d '{
    "type": "order.*",
    "tags": ["customer-7"],
    "handler": {"name": "pass-through", "config": {"callback": "'"$RECEIVER"'/orders", "sign_secret": '"$1"'}}
  }'
}

# publish TYPE EVENT returns once the customer has it, so that the steps can be watched one by one.
publish() {
  as_shop "$HUB/publish?type=$1&tags=customer-7" -d "$2"
  hubctl drain customer-7
}

echo "== Register, and publish"
register "\"$OLD_SECRET\""
publish order.created '{"order": 1001}'

echo "== The operator keeps two days of this customer's webhooks"
hubctl subscription set customer-7 --type 'order.*' --tags customer-7 --retain 48h \
  --callback "$RECEIVER/orders" --handler-config "{\"sign_secret\": \"$OLD_SECRET\"}"

echo "== Rotate the secret: both sign until the customer has changed over"
register "[\"$NEW_SECRET\", \"$OLD_SECRET\"]"
publish order.paid '{"order": 1001}'
register "\"$NEW_SECRET\""
publish order.shipped '{"order": 1001, "parcel": "A-17"}'

echo "== Send one event again, and see the attempts"
hubctl resend customer-7 --where 'parcel == "A-17"'
hubctl drain customer-7
hubctl attempts customer-7
