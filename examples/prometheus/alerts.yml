# Alerts for hubd, alone or in a cluster. They expect the job to be named bulkhub.
groups:
  - name: bulkhub
    rules:
      - alert: BulkhubDown
        expr: up{job="bulkhub"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "hubd at {{ $labels.instance }} cannot be scraped"
          action: Check that it runs, and that Prometheus has the right token.

      - alert: BulkhubNotReady
        expr: bulkhub_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "hubd at {{ $labels.instance }} cannot store events"
          action: Its log says why. Look for a full disk or a lost quorum.

      - alert: BulkhubRefusesPublishers
        expr: sum by (code) (rate(bulkhub_publish_refusals_total{code=~"queue_full|overloaded|unavailable|internal"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Publishers are refused with {{ $labels.code }}"
          action: Events that they do not send again are lost. Start with `hubctl status`.

      # These publishers will not succeed by trying again. The rule leaves out strangers' requests
      # that name no queue, endpoint or sender, since a public address gets those all day. The `or`
      # sees a counter that is above 0 at its first scrape.
      - alert: BulkhubPublisherMisconfigured
        expr: >-
          sum by (queue, caller, code) (
            (
              increase(bulkhub_refusals_total[15m]) > 0
              or (bulkhub_refusals_total unless bulkhub_refusals_total offset 15m)
            )
            unless bulkhub_refusals_total{code=~"queue_full|overloaded|unavailable|internal"}
            unless bulkhub_refusals_total{caller="(anonymous)", queue=~"/.*", queue!~"/publish|/hooks"}
            unless bulkhub_refusals_total{caller="(anonymous)", code="not_found", queue=~"/publish|/hooks"}
          )
        labels: {severity: warning}
        annotations:
          summary: "Requests of {{ $labels.caller }} to {{ $labels.queue }} are refused with {{ $labels.code }}"
          action: Their events are not stored. `hubctl status` and the daemon's log name the client and the cause.

      - alert: BulkhubStorageNearlyFull
        expr: bulkhub_storage_free_bytes / bulkhub_storage_total_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.path }} at {{ $labels.instance }} has {{ $value | humanizePercentage }} free"
          action: "`hubctl status` shows which queues hold the space. Mend their destinations, or add storage."

      - alert: BulkhubStorageFillingUp
        expr: >-
          predict_linear(bulkhub_storage_free_bytes[30m], 2 * 3600) < 0
          and bulkhub_storage_free_bytes / bulkhub_storage_total_bytes < 0.4
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.path }} at {{ $labels.instance }} will be full within two hours"
          action: Publishers will then be refused. `hubctl status` shows which queue is growing.

      - alert: BulkhubDeliverySlow
        expr: histogram_quantile(0.9, sum by (queue, le) (rate(bulkhub_delivery_seconds_bucket[10m]))) > 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Events of {{ $labels.queue }} are delivered {{ $value | humanizeDuration }} after they arrive"
          action: The queue is behind. Raise its concurrency or max_items, or lower its max_interval.

      - alert: BulkhubItemsDeferred
        expr: sum by (queue) (bulkhub_deferred_items) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has {{ $value | humanize }} items that keep failing"
          action: "`hubctl status {{ $labels.queue }}` gives the reason."

      - alert: BulkhubQueueFailing
        expr: sum by (queue) (bulkhub_failing_subqueues) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} cannot deliver"
          action: "`hubctl last-error {{ $labels.queue }} --all` says why."

      - alert: BulkhubBacklogOld
        expr: max by (queue) (bulkhub_oldest_item_age_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An item of {{ $labels.queue }} has waited {{ $value | humanizeDuration }}"
          action: The queue is failing, stopped or too slow, or it has min_items without max_interval.

      - alert: BulkhubQueueNotRunning
        expr: sum by (queue, state) (bulkhub_subqueues{state!="running"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} is {{ $labels.state }}"
          action: Start a stopped queue. Put an orphan back in the configuration, or move or clear it.

      - alert: BulkhubQueueNearlyFull
        expr: bulkhub_disk_bytes / bulkhub_max_disk_bytes > 0.8
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.queue }} uses {{ $value | humanizePercentage }} of its max_size"
          action: Mend its destination, purge its dead letters, or raise max_size and reload.

      - alert: BulkhubDeadLetters
        expr: sum by (queue) (bulkhub_dead_letters) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has {{ $value | humanize }} dead letters"
          action: "`hubctl dead summary {{ $labels.queue }}` gives the reasons. Then replay or purge them."

      # The second half of these two sees a counter that is above 0 at its first
      # scrape, as it is when the damage is found at the start.
      - alert: BulkhubItemsDamaged
        expr: >-
          increase(bulkhub_items_damaged_total[15m]) > 0
          or (bulkhub_items_damaged_total > 0 unless bulkhub_items_damaged_total offset 15m)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.queue }} lost items to damage in storage"
          action: Read the daemon's log, and check the disk.

      - alert: BulkhubItemsDropped
        expr: >-
          increase(bulkhub_items_dropped_total[15m]) > 0
          or (bulkhub_items_dropped_total > 0 unless bulkhub_items_dropped_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} is full, and drops its oldest items"
          action: Mend its destination, or raise max_size and reload.

      - alert: BulkhubItemsDiverted
        expr: sum by (queue) (increase(bulkhub_items_diverted_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Documents of {{ $labels.queue }} go to a failure store"
          action: Look there for the reason, and mend the mapping or the ingest pipeline.

      - alert: BulkhubEventsUnrouted
        expr: sum(increase(bulkhub_unrouted_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Events match no subscription, and are not stored
          action: The daemon's log names their type and tags.

      - alert: BulkhubWebSubDeliveriesExpired
        expr: sum(increase(bulkhub_websub_deliveries_total{outcome="expired"}[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: Updates were given up after a day of retries
          action: "`hubctl websub list` shows the subscribers that fail."

      - alert: BulkhubInboxNearlyFull
        expr: max(bulkhub_inbox_disk_bytes / bulkhub_inbox_max_bytes) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The inbox uses {{ $value | humanizePercentage }} of its max_size"
          action: Have a worker delete the records that are dealt with, or raise inbox.max_size.

      - alert: BulkhubSyncsSlow
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(bulkhub_sync_seconds_bucket[5m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Syncs at {{ $labels.instance }} take {{ $value | humanizeDuration }}"
          action: Every publisher waits for one. Look at the disk's load and health.
