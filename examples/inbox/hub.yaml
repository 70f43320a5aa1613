# Stores GitHub's webhooks until a worker has handled them. In this folder:
#
#   export GITHUB_SECRET=change-me
#   hubd &
#   ./send.sh http://127.0.0.1:7000
#   hubctl inbox list
#   hubctl inbox work --sender github --once -- ./handle.sh
#
# docs/inbox.md has the rest.
inbox:
  senders:
    github:
      verify: {scheme: github, secret: "${GITHUB_SECRET}"}
