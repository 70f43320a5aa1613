#!/bin/sh
# Handles one record. Exit 0 deletes it; anything else leaves it for a later try.
# The body and the variables are the sender's text: quote them, and never eval them.
set -eu
case "${HUB_INBOX_HEADER_X_GITHUB_EVENT:-}" in
push) printf 'record %s is a push: %s\n' "$HUB_INBOX_ID" "$(cat)" ;;
*) printf 'record %s needs no work\n' "$HUB_INBOX_ID" ;;
esac
