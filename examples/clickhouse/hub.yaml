# JSON events as rows of a ClickHouse table.
#
#   curl --data-binary @table.sql http://127.0.0.1:8123/
#   hubd --config hub.yaml
#   curl -d '{"time":"2026-03-01 09:00:00","level":"info","message":"hello"}' http://127.0.0.1:7000/queues/events
#   curl -d 'SELECT * FROM events' http://127.0.0.1:8123/
#
# Delivery is at least once: if a reply is lost, its rows are inserted again.
# Where that matters, give events an id and use a ReplacingMergeTree ordered by it.

queues:
  - id: events
    url: http://127.0.0.1:8123/?query=INSERT+INTO+events+FORMAT+JSONEachRow
    format: ndjson
    compression: gzip
    # Each insert makes a part that ClickHouse must merge, so send few and large ones.
    max_items: 100000
    min_items: 10000
    max_interval: 1s
    max_bytes: 16MiB
    # username: bulkhub
    # password: ${CLICKHOUSE_PASSWORD}
