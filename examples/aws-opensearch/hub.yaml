# JSON events into Amazon OpenSearch Service, signed with SigV4. Keep the queue
# that you need, and put in your own endpoint and region.
#
#   hubd --config hub.yaml
#   curl -d '{"message":"hello"}' http://127.0.0.1:7000/queues/managed
#
# Credentials come from the AWS default chain: the environment, a profile, or the
# role of the pod, task or instance. For a fixed key, set username and password.
# While AWS answers 403, events wait, and `hubctl last-error managed` says why.

queues:
  # A managed domain. The role needs es:ESHttpPost on it and, with fine-grained
  # access control, a mapping to an OpenSearch role that may create and write the index.
  - id: managed
    url: https://search-DOMAIN.us-east-1.es.amazonaws.com
    aws_sigv4: aws:amz:us-east-1:es
    format: elasticsearch
    index: logs-%Y.%m.%d
    compression: gzip
    max_bytes: 5MiB           # small instance types refuse requests over 10 MiB

  # A Serverless collection. The role needs aoss:APIAccessAll in IAM, and
  # aoss:CreateIndex, aoss:UpdateIndex and aoss:WriteDocument in a data access
  # policy. A 401 points to the collection's network policy.
  - id: serverless
    url: https://COLLECTION.us-east-1.aoss.amazonaws.com
    aws_sigv4: aws:amz:us-east-1:aoss
    format: elasticsearch
    index: logs
    # Time-series and vector collections refuse document ids, so none are sent,
    # and a retry can add a duplicate. A search collection takes them:
    # document_id: auto
