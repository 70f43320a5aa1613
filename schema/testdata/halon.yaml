# Queues as they are written for Halon's http-bulk plugin.
queues:
  - id: mail
    path: ./spool/shared.jlog
    format: ndjson
    url: "https://localhost:9243/_bulk"
    concurrency: 3
    max_items: 200
    timeout: 45
    tls_verify: false
  - id: serverless
    path: ./spool/shared.jlog
    format: "ndjson"
    url: "https://localhost:9244/mail/_bulk"
    aws_sigv4: aws:amz:eu-north-1:aoss
    username: AKIATEST
    password: "0123"
    headers:
      - "x-amz-content-sha256: UNSIGNED-PAYLOAD"
  - id: bounces
    path: /var/spool/bounces.jlog
    format: "custom"
    url: "http://localhost:8081/bounces"
    min_items: 50
    max_items: 50
    max_interval: 15
    connect_timeout: 2
    preamble: "när,to\n"
    headers:
      - "Content-Type: text/csv"
