# The usual log pipeline. One stream comes in. Debug lines are dropped and a password is
# removed before anything is stored. Everything goes to daily indices, and errors also go
# to an alert hook. With OpenSearch on port 9200 and a receiver on port 8080:
#
#   hubd --config hub.yaml
#   curl --data-binary @events.ndjson http://127.0.0.1:7000/publish/logs
#   curl 'http://127.0.0.1:9200/logs-*/_search?pretty'
#   hubctl status search
#
# A shipper takes http://127.0.0.1:7000/publish/logs for its Elasticsearch cluster, and an
# OpenTelemetry SDK takes it for its OTLP endpoint. docs/pipeline.md has their settings.

endpoints:
  - id: logs
    type: log
    # JSON loggers write `level`. OTLP has a number, from 1 to 8 for trace and debug.
    where: level != "debug" && severity.number not in 1..8
    remove: [password, user.password, attributes.user.password]
    set: {env: production}

queues:
  - id: search
    subscribe: {type: log}
    url: http://127.0.0.1:9200
    format: elasticsearch
    index: logs-{{service|other}}-%Y.%m.%d
    time_field: "@timestamp"  # the day of the event, not of its arrival
    max_size: 10GiB

  - id: errors
    subscribe: {type: log}
    where: level == "error" || severity.number >= 17
    url: http://127.0.0.1:8080/alerts
    max_items: 100
    max_size: 1GiB
    when_full: drop_oldest    # a hook that stays down must not stop the logs
