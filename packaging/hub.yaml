# Bulkhub's configuration. After a change, run: systemctl reload hubd
# /usr/share/doc/bulkhub/config.example.yaml shows more keys.
#
# Data is kept in /var/lib/bulkhub. For ${NAME}, put NAME=value in
# /etc/bulkhub/env, mode 0600, and restart.

listen: 127.0.0.1:7000

queues:
#  - id: logs
#    url: http://127.0.0.1:9200
#    format: elasticsearch
#    index: logs-%Y.%m.%d
