# Webhooks from the internet, through nginx (see nginx.conf).
#
#   GITHUB_SECRET=… hubd --config hub.yaml
#   hubctl inbox list
#
# Point the proxy at public_listen, never at listen: a proxy on this machine that
# speaks HTTP/1.1 can look like a local caller, who may publish without a token.

listen: 127.0.0.1:7000          # every route, for this machine
public_listen: 127.0.0.1:7001   # only the routes that are meant for strangers

inbox:
  senders:
    github:                     # https://hooks.example.org/hooks/github
      verify: {scheme: github, secret: "${GITHUB_SECRET}"}
