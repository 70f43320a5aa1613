# An example configuration for hubd. Every section is optional, and keys that
# are commented out show a default or a typical value.
#
#   hubd check --config config.example.yaml    lists every mistake
#   hubd --config config.example.yaml          runs it
#
# docs/configuration.md describes each key.

listen: 127.0.0.1:7000
# public_listen: 127.0.0.1:7001   # only the routes that strangers call; put a proxy here
# tls: {cert_file: hub.crt, key_file: hub.key}

data_dir: ./hub-data              # paths are relative to this file
# control_socket: ./hub-data/hubd.sock
# max_request_size: 100MiB
# fsync: true                     # false survives a killed process, but not a power cut

# Keep secrets out of this file: ${NAME} reads the environment, and
# ${file:PATH} reads a file and follows it when it changes.
# auth:
#   publish_token: ${HUB_PUBLISH_TOKEN}
#   admin_token: ${file:/run/secrets/hub-admin-token}
#   tokens:                       # each can do less; see docs/access.md
#     - {name: team-a, token: "${TEAM_A_TOKEN}", can: [publish], ids: ["team-a-*"]}
#     - {name: prometheus, token: "${SCRAPE_TOKEN}", can: [metrics]}

queues:
  # JSON documents for Elasticsearch or OpenSearch:
  #   curl -d '{"message":"hello"}' http://127.0.0.1:7000/queues/logs
  - id: logs
    url: http://127.0.0.1:9200    # or a list of the cluster's nodes
    format: elasticsearch
    index: logs-%Y.%m.%d          # logs-{{service}}-%Y.%m.%d takes a field's value
    concurrency: 2                # requests in flight
    max_size: 10GiB               # when it is reached, publishers are asked to wait
    subscribe: {type: deploy}     # also takes what the endpoint below receives
    # where: level != "debug"     # these three apply before anything is stored
    # remove: [user.password]
    # set: {env: production}
    # time_field: "@timestamp"    # the date in index comes from this field
    # retain: 48h                 # keeps what was delivered, for hubctl resend
    # compression: gzip
    # username: bulkhub
    # password: ${ELASTIC_PASSWORD}
    # tls_ca_file: ca.pem
    # aws_sigv4: aws:amz:us-east-1:es
    # retry: {min: 250ms, max: 30s}   # add max_age: 7d to give up on old items

  # CSV rows, sent when there are 500 or the oldest has waited a minute:
  #   curl --data-binary @rows.csv 'http://127.0.0.1:7000/queues/report?split=csv'
  - id: report
    url: http://127.0.0.1:8080/report
    format: custom
    preamble: "time,user,result\n"
    headers:
      Content-Type: text/csv
    max_items: 500
    min_items: 500
    max_interval: 1m

# An endpoint labels what it receives:
#   curl -d '{"version":"1.2"}' http://127.0.0.1:7000/publish/deploys
endpoints:
  - id: deploys
    type: deploy
    tags: [production]

# A subscription gets each event of its type that carries all its tags.
subscriptions:
  - id: announce
    type: deploy
    tags: [production]
    handler:
      name: pass-through
      config:
        callback: http://127.0.0.1:8080/deployed
        timeout: 10s

# The three sections below are off unless present.

# Stores the webhooks that arrive at /hooks/SENDER.
# inbox:
#   max_size: 1GiB
#   senders:
#     github:
#       verify: {scheme: github, secret: "${GITHUB_SECRET}"}
#       publish: {type: github, tags: [ci]}
#       forward: {url: "http://127.0.0.1:3000/github"}
#       keep: false

# Runs a WebSub hub.
# websub:
#   url: https://hub.example.org/hub
#   topics: ["https://blog.example.org/*"]
#   lease: {default: 240h, min: 1h, max: 720h}

# Keeps everything in NATS JetStream, for any number of nodes. Needs auth.admin_token.
# cluster:
#   nats: ["nats://127.0.0.1:4222"]
#   replicas: 3
