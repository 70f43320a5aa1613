# CSV records, gathered into files that each start with a header row.
#
#   hubd --config hub.yaml
#   curl --data-binary '2026-03-01T09:00:00Z,1042,accepted' 'http://127.0.0.1:7000/queues/report?split=csv'
#   hubctl publish report --split csv --skip-header rows.csv
#   hubctl drain report       # sends what waits without waiting for the minute

queues:
  - id: report
    url: http://127.0.0.1:8080/report
    format: custom            # items are bytes, and go out as they came
    preamble: "time,order,result\n"
    headers:
      Content-Type: text/csv
    max_items: 500
    min_items: 500            # send when there are this many records,
    max_interval: 1m          # or when the oldest has waited this long
