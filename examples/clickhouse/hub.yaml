# JSON events as rows of a ClickHouse table.
#
#   curl --data-binary @table.sql http://127.0.0.1:8123/
#   hubd --config hub.yaml
#   curl -d '{"time":"2026-03-01T09:00:00Z","level":"info","message":"hello"}' http://127.0.0.1:7000/queues/events
#   curl -d 'SELECT * FROM events' http://127.0.0.1:8123/
#
# Delivery is at least once: if a reply is lost, its rows are inserted again.
# Where that matters, give events an id and use a ReplacingMergeTree ordered by it.
#
# A row that ClickHouse answers with 400 becomes a dead letter, and the rest of its
# batch goes in. Old servers (18.16 for one) answer some bad rows with 500, which is
# retried: `hubctl last-error events` shows why, and `hubctl pop` takes rows out.

queues:
  - id: events
    # best_effort reads ISO 8601 times.
    url: http://127.0.0.1:8123/?query=INSERT+INTO+events+FORMAT+JSONEachRow&date_time_input_format=best_effort
    format: ndjson
    compression: gzip
    # Each insert makes a part that ClickHouse must merge, so send few and large ones.
    max_items: 100000
    min_items: 10000
    max_interval: 1s
    max_bytes: 16MiB
    # username: bulkhub
    # password: ${CLICKHOUSE_PASSWORD}
