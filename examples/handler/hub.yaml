endpoints:
  - {id: signups, type: signup}

subscriptions:
  - id: scrub
    type: signup
    handler:
      name: drop-fields
      config: {fields: [email, phone], publish_as: clean-signup}
  - id: analytics
    type: clean-signup
    handler:
      name: pass-through
      config: {callback: "${RECEIVER}/signups"}
