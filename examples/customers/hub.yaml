# Sends signed webhooks to your customers. walkthrough.sh uses this file, and
# docs/customer-webhooks.md explains each step.
auth:
  tokens:
    # Your own application holds this token. Your customers never do.
    - {name: shop, token: "${SHOP_TOKEN}", can: [register, publish], ids: ["order.*"]}
  # Callbacks must be public addresses. This line lets the example call its
  # receiver on this machine; leave it out in production.
  allow_networks: [127.0.0.1]
