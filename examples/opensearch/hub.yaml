# JSON events into OpenSearch or Elasticsearch.
#
#   hubd --config hub.yaml
#   curl -d '{"message":"hello"}' http://127.0.0.1:7000/queues/logs
#   curl 'http://127.0.0.1:9200/logs-*/_search?pretty'

queues:
  - id: logs
    url: http://127.0.0.1:9200
    format: elasticsearch     # hubd writes the action lines, with ids that make a retry harmless
    index: logs-%Y.%m.%d      # by the day of arrival, in UTC
    concurrency: 2            # requests in flight; 1 keeps all events in order
    max_size: 10GiB           # past this, publishers get 503 until the backlog shrinks

    # For a secured cluster, change the URL to https and add:
    # username: bulkhub
    # password: ${OPENSEARCH_PASSWORD}
    # tls_ca_file: root-ca.pem
