openapi: 3.0.3
info:
  title: Bulkhub
  version: "1"
  license: {name: MIT}
  description: |
    The routes of hubd. docs/http-api.md explains errors and limits, and docs/access.md who may call what.

    - An empty entry in `security` stands for a local caller, who needs no token on a daemon that trusts one.
    - A token may also be sent as the password of Basic authentication. The control socket needs none.
    - `x-public-listen` marks the paths that `public_listen` serves too.
    - `x-any-method` marks the paths that take other methods than those shown. Every GET also answers HEAD.
servers:
  - url: http://127.0.0.1:7000
security: [{adminToken: []}]
tags:
  - name: Publishing
  - {name: Elasticsearch, description: A queue that delivers to _bulk can stand in for the cluster.}
  - {name: Registering, description: Endpoints and subscriptions.}
  - {name: Inbox, description: On when the configuration has an inbox section.}
  - {name: WebSub, description: On when the configuration has a websub section.}
  - {name: Queues, description: What hubctl does to queues and dead letters.}
  - name: Daemon
  - {name: Dashboard, description: For the dashboard's own pages.}

paths:
  /queues/{id}:
    parameters: [$ref: "#/components/parameters/Id"]
    post:
      tags: [Publishing]
      operationId: publish
      summary: Store events in a queue
      description: The queue's format decides how the body is read, whatever its Content-Type.
      security: &publish [{publishToken: []}, {adminToken: []}, {}]
      parameters:
        - name: split
          in: query
          description: "`array` for a JSON queue; `lines` or `csv` for a custom one."
          schema: {type: string, enum: [array, lines, csv]}
        - $ref: "#/components/parameters/IdempotencyKey"
        - $ref: "#/components/parameters/ContentEncoding"
      requestBody:
        content:
          application/json: {schema: {}, example: {message: hello}}
          application/x-ndjson: {schema: {type: string}}
          "*/*": &bytes {schema: {type: string, format: binary}}
      responses:
        "202":
          description: All the events are synced to disk.
          content: {application/json: {schema: {type: object, properties: {accepted: {type: integer}}}}}
        "503": &later {$ref: "#/components/responses/Later"}
        default: &error {$ref: "#/components/responses/Error"}
    get: &describe
      tags: [Elasticsearch]
      summary: Describe the queue as a cluster
      security: *publish
      responses: &probed
        "200": {description: An answer in Elasticsearch's shape., content: &object {application/json: {schema: {type: object}}}}
        default: *error
  /queues/{id}/:
    parameters: [$ref: "#/components/parameters/Id"]
    post: {tags: [Publishing], summary: The same as without the slash, security: *publish, responses: {"202": {description: All the events are synced to disk.}, default: *error}}
    get: *describe
  /queues/{id}/_batch:
    parameters: [$ref: "#/components/parameters/Id"]
    post:
      tags: [Publishing]
      operationId: publishBatch
      summary: Store several bodies, each whole or not at all
      description: What the Go client sends. Each of up to 8,192 parts is its length in decimal, a line feed, and that many bytes.
      security: *publish
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
        - $ref: "#/components/parameters/ContentEncoding"
      requestBody: {content: {application/octet-stream: *bytes}}
      responses:
        "202":
          description: The parts that are not refused are synced to disk.
          content:
            application/json:
              schema:
                type: object
                properties:
                  accepted: {type: integer, description: "Events, not parts."}
                  refused:
                    type: array
                    items:
                      allOf:
                        - $ref: "#/components/schemas/Error"
                        - {type: object, properties: {part: {type: integer, description: From 0.}}}
        "503": *later
        default: *error
  /queues/{id}/_bulk: &bulkPath
    parameters: [$ref: "#/components/parameters/Id"]
    post: &bulk
      tags: [Elasticsearch]
      summary: Store _bulk actions
      security: *publish
      parameters:
        - {name: pipeline, in: query, description: For each action that names none., schema: {type: string}}
        - {name: routing, in: query, description: For each action that names none., schema: {type: string}}
        - {name: filter_path, in: query, schema: {type: string}}
        - $ref: "#/components/parameters/IdempotencyKey"
        - $ref: "#/components/parameters/ContentEncoding"
      requestBody: {required: true, content: {application/x-ndjson: {schema: {type: string}}}}
      responses:
        "200":
          description: Each action with a 2xx status is synced to disk. The cluster has yet to see it.
          content:
            application/json:
              schema:
                type: object
                properties: {took: {type: integer}, errors: {type: boolean}, items: {type: array, items: {type: object}}}
        "429": *later
        "503": *later
        default: *error
    put: *bulk
  /queues/{id}/_bulk/: *bulkPath
  /queues/{id}/{index}/_bulk: &indexBulkPath
    parameters:
      - $ref: "#/components/parameters/Id"
      - &index {name: index, in: path, required: true, description: For each action that names none., schema: {type: string}}
    post: *bulk
    put: *bulk
  /queues/{id}/{index}/_bulk/: *indexBulkPath
  /queues/{id}/{index}/_doc: &docPath
    parameters: [$ref: "#/components/parameters/Id", *index]
    post: &doc
      tags: [Elasticsearch]
      summary: Store one document, as one action
      security: *publish
      parameters:
        - {name: op_type, in: query, schema: {type: string, enum: [index, create]}}
        - {name: pipeline, in: query, schema: {type: string}}
        - {name: routing, in: query, schema: {type: string}}
        - {name: version, in: query, schema: {type: integer}}
        - {name: version_type, in: query, schema: {type: string}}
        - {name: if_seq_no, in: query, schema: {type: integer}}
        - {name: if_primary_term, in: query, schema: {type: integer}}
        - $ref: "#/components/parameters/IdempotencyKey"
        - $ref: "#/components/parameters/ContentEncoding"
      requestBody: {required: true, content: *object}
      responses:
        "201": {description: The document is synced to disk. The cluster has yet to see it., content: *object}
        "429": *later
        "503": *later
        default: *error
  /queues/{id}/{index}/_doc/: *docPath
  /queues/{id}/{index}/_doc/{doc}: &namedDocPath
    parameters:
      - $ref: "#/components/parameters/Id"
      - *index
      - {name: doc, in: path, required: true, description: The document's _id., schema: {type: string}}
    post: *doc
    put: *doc
  /queues/{id}/{index}/_create/{doc}: *namedDocPath
  /queues/{id}/{api}: &probePath
    x-any-method: true
    parameters:
      - $ref: "#/components/parameters/Id"
      - &api {name: api, in: path, required: true, schema: {type: string}}
    get: &probe
      tags: [Elasticsearch]
      summary: Answer a shipper's probe
      description: >-
        Probes of health and licence, and _refresh, get a fixed answer. A question about one template, policy or
        pipeline gets the destination's yes or no. Anything else is refused with advice.
      security: *publish
      responses: *probed
  /queues/{id}/{api}/{rest}: &deepProbePath
    x-any-method: true
    parameters:
      - $ref: "#/components/parameters/Id"
      - *api
      - $ref: "#/components/parameters/Rest"
    get: *probe

  # An endpoint takes the same Elasticsearch routes. They need a publisher's right even if its id is a UUID.
  /publish/{id}/:
    parameters: [$ref: "#/components/parameters/Id"]
    get: *describe
  /publish/{id}/_bulk: *bulkPath
  /publish/{id}/_bulk/: *bulkPath
  /publish/{id}/{index}/_bulk: *indexBulkPath
  /publish/{id}/{index}/_bulk/: *indexBulkPath
  /publish/{id}/{index}/_doc: *docPath
  /publish/{id}/{index}/_doc/: *docPath
  /publish/{id}/{index}/_doc/{doc}: *namedDocPath
  /publish/{id}/{index}/_create/{doc}: *namedDocPath
  /publish/{id}/{api}: *probePath
  /publish/{id}/{api}/{rest}: *deepProbePath

  /publish/{id}:
    x-public-listen: true
    description: An id that is a UUID is itself the secret. Only such an id needs no token, and is served on public_listen.
    parameters:
      - $ref: "#/components/parameters/Id"
      - $ref: "#/components/parameters/IdempotencyKey"
    get:
      tags: [Publishing]
      operationId: publishQuery
      summary: Publish the query, as one object, to an endpoint
      security: *publish
      parameters:
        - {name: fields, in: query, style: form, explode: true, schema: {type: object, additionalProperties: {type: string}}}
      responses: &routed
        "204": {description: The events are synced to disk for every subscription that matches.}
        "503": *later
        default: *error
    post:
      tags: [Publishing]
      operationId: publishToEndpoint
      summary: Publish JSON or a form to an endpoint
      security: *publish
      parameters:
        - {name: split, in: query, schema: {type: string, enum: [array]}}
        - $ref: "#/components/parameters/ContentEncoding"
      requestBody:
        content:
          application/json: {schema: {}}
          application/x-www-form-urlencoded: {schema: {type: object}}
      responses: *routed
  /queues/{id}/v1/logs:
    parameters: [$ref: "#/components/parameters/Id"]
    post: &exportLogs
      tags: [Publishing]
      operationId: exportLogsToQueue
      summary: Store OTLP logs, an event for each record
      security: *publish
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
        - $ref: "#/components/parameters/ContentEncoding"
      requestBody:
        description: An ExportLogsServiceRequest.
        content: &otlp {application/x-protobuf: *bytes, application/json: {schema: {type: object}}}
      responses:
        "200": {description: Every record is synced to disk. The body is an empty ExportLogsServiceResponse., content: *otlp}
        "503": {description: It cannot be stored now. Send it again. The body is a google.rpc.Status., content: *otlp}
        default: {description: Nothing is stored. The body is a google.rpc.Status., content: *otlp}
  /publish/{id}/v1/logs:
    x-public-listen: true
    description: An id that is a UUID is itself the secret. Only such an id needs no token, and is served on public_listen.
    parameters: [$ref: "#/components/parameters/Id"]
    post: {<<: *exportLogs, operationId: exportLogsToEndpoint}
  /queues/{id}/v1/traces:
    parameters: [$ref: "#/components/parameters/Id"]
    post: &otherSignal
      tags: [Publishing]
      operationId: refuseTracesToQueue
      summary: Refuse an OTLP signal other than logs
      security: *publish
      responses: {"404": {description: hubd takes logs only. The body is a google.rpc.Status., content: *otlp}}
  /queues/{id}/v1/metrics:
    parameters: [$ref: "#/components/parameters/Id"]
    post: {<<: *otherSignal, operationId: refuseMetricsToQueue}
  /publish/{id}/v1/traces:
    parameters: [$ref: "#/components/parameters/Id"]
    post: {<<: *otherSignal, operationId: refuseTracesToEndpoint}
  /publish/{id}/v1/metrics:
    parameters: [$ref: "#/components/parameters/Id"]
    post: {<<: *otherSignal, operationId: refuseMetricsToEndpoint}
  /publish:
    post:
      tags: [Publishing]
      operationId: publishByType
      summary: Publish JSON or a form with a type and tags, and no endpoint
      security: [{publishToken: []}, {adminToken: []}]
      parameters:
        - {name: type, in: query, required: true, schema: {type: string}}
        - {name: tags, in: query, description: Separated by commas., schema: {type: string}}
        - {name: split, in: query, schema: {type: string, enum: [array]}}
        - $ref: "#/components/parameters/IdempotencyKey"
        - $ref: "#/components/parameters/ContentEncoding"
      requestBody: {required: true, content: {application/json: {schema: {}}}}
      responses: *routed

  /endpoint:
    post:
      tags: [Registering]
      operationId: addEndpoint
      summary: Make an endpoint
      requestBody: &registration {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Registration"}}}}
      responses: &newId
        "200": {description: The new id., content: {application/json: {schema: {type: string, format: uuid}}}}
        default: *error
  /endpoints:
    get:
      tags: [Registering]
      operationId: listEndpointIds
      summary: List the ids of endpoints
      responses: &ids
        "200": {description: The ids., content: {application/json: {schema: &strings {type: array, items: {type: string}}}}}
        default: *error
  /endpoint/{id}:
    parameters: [$ref: "#/components/parameters/Id"]
    get:
      tags: [Registering]
      operationId: getEndpoint
      summary: Show an endpoint
      responses:
        "200": {description: The endpoint., content: {application/json: {schema: {$ref: "#/components/schemas/Endpoint"}}}}
        default: *error
    delete:
      tags: [Registering]
      operationId: deleteEndpoint
      summary: Delete an endpoint that is not in the configuration file
      responses: &deleted
        "204": {description: Deleted.}
        default: *error
  /subscription:
    post:
      tags: [Registering]
      operationId: addSubscription
      summary: Make a subscription, and its queue
      security: &register [{registerToken: []}, {adminToken: []}]
      requestBody: *registration
      responses: *newId
  /subscriptions:
    get:
      tags: [Registering]
      operationId: listSubscriptionIds
      summary: List the ids of the caller's subscriptions
      security: *register
      parameters: &subscriptionFilter
        - {name: type, in: query, description: Only those that take events of this type., schema: {type: string}}
        - {name: tag, in: query, description: Only those that have each of these tags., schema: *strings}
      responses: *ids
  /subscription/{id}:
    parameters: [$ref: "#/components/parameters/Id"]
    get:
      tags: [Registering]
      operationId: getSubscription
      summary: Show a subscription
      security: *register
      responses:
        "200": {description: The subscription., content: {application/json: {schema: {$ref: "#/components/schemas/Subscription"}}}}
        default: *error
    put:
      tags: [Registering]
      operationId: setSubscription
      summary: Make a subscription with this id, or replace it in place
      description: Its backlog, order and dead letters stay. An id that is in other use gets 409.
      security: *register
      requestBody: *registration
      responses:
        "200": {description: The id., content: {application/json: {schema: {type: string}}}}
        default: *error
    delete:
      tags: [Registering]
      operationId: deleteSubscription
      summary: Delete a subscription that is not in the configuration file
      description: What waits for it stays, as an orphaned queue.
      security: *register
      responses: *deleted
  /api/endpoints:
    get:
      tags: [Registering]
      operationId: listEndpoints
      summary: List endpoints
      parameters:
        - {name: reveal, in: query, description: Show secret ids whole., schema: {type: boolean}}
      responses:
        "200": {description: The endpoints., content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Endpoint"}}}}}
        default: *error
  /api/subscriptions:
    get:
      tags: [Registering]
      operationId: listSubscriptions
      summary: List the caller's subscriptions
      security: *register
      parameters: *subscriptionFilter
      responses:
        "200": {description: The subscriptions., content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Subscription"}}}}}
        default: *error

  /hooks/{sender}:
    x-public-listen: true
    x-any-method: true
    parameters:
      - &hookSender {name: sender, in: path, required: true, schema: {type: string}}
    post: &hook
      tags: [Inbox]
      summary: Store a webhook
      security: []
      requestBody: {content: {"*/*": *bytes}}
      responses:
        "200": {description: "The request is synced to disk, or was a handshake. The body is empty, or a handshake's value."}
        "503": *later
        default: *error
  /hooks/{sender}/{rest}:
    x-public-listen: true
    x-any-method: true
    parameters:
      - *hookSender
      - $ref: "#/components/parameters/Rest"
    post: *hook
  /api/inbox:
    get:
      tags: [Inbox]
      operationId: listRecords
      summary: List a page of records
      security: &workers [{inboxToken: []}, {adminToken: []}]
      parameters:
        - &sender {name: sender, in: query, schema: {type: string}}
        - &recordWhere {name: where, in: query, description: A condition on the record's event., schema: {type: string}}
        - &recordMatch {name: match, in: query, description: Text in the body., schema: {type: string}}
        - &recordSince {name: since, in: query, description: "RFC 3339, a date, or an age such as 2h.", schema: {type: string}}
        - &recordUntil {name: until, in: query, description: Like since., schema: {type: string}}
        - &recordDelivered {name: delivered, in: query, description: Retained records in place of waiting ones., schema: {type: boolean}}
        - {name: after, in: query, description: Only higher ids., schema: &int64 {type: integer, format: int64}}
        - {name: before, in: query, description: Only lower ids., schema: *int64}
        - &pageSize {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - {name: order, in: query, schema: {type: string, enum: [oldest, newest], default: oldest}}
        - &masked {name: masked, in: query, description: Mask credentials., schema: {type: boolean}}
        - &preview {name: preview, in: query, description: Cut each body to this many bytes., schema: {type: integer, minimum: 1}}
      responses: &recordPage
        "200":
          description: A page of large records is shorter than the limit, so only an empty page is the end.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Record"}}}}
        default: *error
  /api/inbox/summary:
    get:
      tags: [Inbox]
      operationId: getInbox
      summary: Count records
      description: It takes all the parameters of listRecords. Those that only shape a page have no effect.
      security: *workers
      parameters: [*sender, *recordWhere, *recordMatch, *recordSince, *recordUntil, *recordDelivered]
      responses:
        "200": {description: What the inbox holds., content: {application/json: {schema: {$ref: "#/components/schemas/InboxSummary"}}}}
        default: *error
  /api/inbox/{id}:
    parameters: [{name: id, in: path, required: true, schema: *int64}]
    get:
      tags: [Inbox]
      operationId: getRecord
      summary: Show a record
      security: *workers
      parameters: [*masked, *preview, *recordDelivered]
      responses:
        "200": {description: The record., content: {application/json: {schema: {$ref: "#/components/schemas/Record"}}}}
        default: *error
    delete:
      tags: [Inbox]
      operationId: deleteRecord
      summary: Delete a record
      security: *workers
      parameters: [*recordDelivered]
      responses: *deleted
  /api/inbox/claim:
    post:
      tags: [Inbox]
      operationId: claimRecords
      summary: Claim the oldest unclaimed records
      security: *workers
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Claim"}}}}
      responses: *recordPage
  /api/inbox/{id}/renew:
    parameters: [{name: id, in: path, required: true, schema: *int64}]
    post:
      tags: [Inbox]
      operationId: renewClaim
      summary: Renew a claim, or give it up
      security: *workers
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Renewal"}}}}
      responses:
        "200": {description: The claim's new end., content: {application/json: {schema: {$ref: "#/components/schemas/Renewed"}}}}
        default: *error
  /api/inbox/delete:
    post:
      tags: [Inbox]
      operationId: deleteRecords
      summary: Delete records
      security: *workers
      parameters: &recordProgress [{name: progress, in: query, description: Stream the count so far as NDJSON., schema: {type: boolean}}]
      requestBody: &records {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/RecordSelection"}}}}
      responses: &count
        "200": {description: How many there were., content: {application/json: {schema: {$ref: "#/components/schemas/Count"}}}}
        default: *error
  /api/inbox/replay:
    post:
      tags: [Inbox]
      operationId: replayRecords
      summary: Publish and forward records again
      parameters: *recordProgress
      requestBody: *records
      responses:
        "200": {description: "How many a queue took, and how many none did.", content: {application/json: {schema: {$ref: "#/components/schemas/Replayed"}}}}
        default: *error

  /hub:
    description: The path is that of websub.url.
    x-public-listen: true
    x-any-method: true
    post:
      tags: [WebSub]
      operationId: websubHub
      summary: Subscribe, unsubscribe or ping
      description: Other methods get 405.
      security: []
      requestBody:
        required: true
        content:
          application/x-www-form-urlencoded:
            schema:
              type: object
              required: [hub.mode]
              properties:
                hub.mode: {type: string, enum: [subscribe, unsubscribe, publish]}
                hub.topic: {type: string}
                hub.callback: {type: string}
                hub.secret: {type: string, maxLength: 199}
                hub.lease_seconds: {type: integer}
                hub.verify_token: {type: string, maxLength: 1024}
                hub.url: *strings
      responses:
        "202": {description: "The request is stored, and will be verified."}
        "204": {description: The ping is stored.}
        default: &plainError {description: What is wrong., content: &text {text/plain: {schema: {type: string}}}}
  /topics:
    post:
      tags: [WebSub]
      operationId: pushTopic
      summary: Send the body to a topic's subscribers
      security: *publish
      parameters:
        - &topic {name: topic, in: query, required: true, schema: {type: string}}
      requestBody: {content: {"*/*": *bytes}}
      responses:
        "204": {description: The update is stored.}
        "503": *later
        default: *error
  /counter.svg: &counter
    x-public-listen: true
    get:
      tags: [WebSub]
      summary: Draw a topic's number of subscribers
      security: []
      parameters: [*topic]
      responses:
        "200": {description: A badge., content: {image/svg+xml: {schema: {type: string}}}}
        default: *plainError
  /counter.php: *counter
  /api/websub:
    get:
      tags: [WebSub]
      operationId: getWebSub
      summary: Count subscribers and the work that waits
      responses:
        "200": {description: The counts., content: {application/json: {schema: {$ref: "#/components/schemas/WebSub"}}}}
        default: *error
  /api/websub/subscribers:
    get:
      tags: [WebSub]
      operationId: listSubscribers
      summary: List a page of subscribers
      parameters:
        - {name: topic, in: query, schema: {type: string}}
        - {name: failing, in: query, description: Only those whose last delivery failed., schema: {type: boolean}}
        - {name: topic_failing, in: query, description: "Only those whose topic's last fetch failed. With failing, either is enough.", schema: {type: boolean}}
        - {name: match, in: query, description: "Text in the id, the topic or the callback.", schema: {type: string}}
        - {name: after, in: query, description: The `next` of the page before., schema: {type: string}}
        - *pageSize
      responses:
        "200": {description: The page., content: {application/json: {schema: {$ref: "#/components/schemas/SubscriberPage"}}}}
        default: *error
    post:
      tags: [WebSub]
      operationId: addSubscriber
      summary: Add a subscriber without verifying it
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/NewSubscriber"}}}}
      responses: &subscriber
        "200": {description: The subscriber., content: {application/json: {schema: {$ref: "#/components/schemas/Subscriber"}}}}
        default: *error
  /api/websub/subscribers/{id}:
    parameters: [$ref: "#/components/parameters/Id"]
    get: {tags: [WebSub], operationId: getSubscriber, summary: Show a subscriber, responses: *subscriber}
    delete: {tags: [WebSub], operationId: deleteSubscriber, summary: End a subscription, responses: *subscriber}
  /api/websub/subscribers/{id}/resend:
    parameters: [$ref: "#/components/parameters/Id"]
    post: {tags: [WebSub], operationId: resendToSubscriber, summary: Send the latest content again, responses: *subscriber}

  /api/queues:
    get:
      tags: [Queues]
      operationId: listQueues
      summary: Show the status of every queue
      responses:
        "200": {description: The queues., content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Queue"}}}}}
        default: *error
  /api/queues/{name}:
    parameters: &queue [$ref: "#/components/parameters/Queue"]
    get:
      tags: [Queues]
      operationId: getQueue
      summary: Show a queue's status
      responses:
        "200": {description: The status., content: {application/json: {schema: {$ref: "#/components/schemas/Queue"}}}}
        default: *error
  /api/status:
    get:
      tags: [Queues]
      operationId: getDaemonStatus
      summary: Show this node's disks, refusals and warnings
      responses:
        "200": {description: The status., content: {application/json: {schema: {$ref: "#/components/schemas/Daemon"}}}}
        default: *error
  /api/queues/{name}/items:
    parameters: *queue
    get:
      tags: [Queues]
      operationId: exportQueue
      summary: Stream the selected items that wait in a queue, or that it has retained
      parameters:
        - &byId {name: id, in: query, description: Only these., schema: *strings}
        - &byWhere {name: where, in: query, description: A condition on the event's fields., schema: {type: string, minLength: 1}}
        - &byMatch {name: match, in: query, description: "Text in the body, or in a dead letter's reason.", schema: {type: string, minLength: 1}}
        - &bySince {name: since, in: query, description: "Arrived at or after this: RFC 3339, a date in UTC, or an age such as 2h.", schema: {type: string}}
        - &byUntil {name: until, in: query, description: Arrived before this., schema: {type: string}}
        - &byDelivered {name: delivered, in: query, description: Retained items in place of waiting ones., schema: {type: boolean}}
        - &byBound {name: bound, in: query, description: From an earlier count. Leaves out what was stored after it., schema: {type: string}}
        - &limit {name: limit, in: query, description: "Without it, all.", schema: {type: integer, minimum: 1}}
        - &pageAfter
          name: after
          in: query
          description: Empty for the first page, and then the `next` of the page before. Without it, the StreamEnd has no `next`.
          allowEmptyValue: true
          schema: {type: string}
        - &itemPreview {name: preview, in: query, description: Cuts each body to this many bytes., schema: {type: integer, minimum: 1}}
      responses: &stream
        "200":
          description: One Item a line, then a StreamEnd. A stream without that last line was cut short.
          content:
            application/x-ndjson:
              schema: {oneOf: [$ref: "#/components/schemas/Item", $ref: "#/components/schemas/StreamEnd"]}
        default: *error
  /api/queues/{name}/count:
    parameters: *queue
    get:
      tags: [Queues]
      operationId: countItems
      summary: Count the selected waiting or retained items
      parameters:
        - *byId
        - *byWhere
        - *byMatch
        - *bySince
        - *byUntil
        - *byDelivered
        - *byBound
        - &withProgress {name: progress, in: query, description: Answer with a stream of progress., schema: {type: boolean}}
      responses: &result
        "200":
          description: The result. With progress, a Result a line, of which the last is final, and then a StreamEnd.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Result"}}
            application/x-ndjson:
              schema: {anyOf: [$ref: "#/components/schemas/Result", $ref: "#/components/schemas/StreamEnd"]}
        default: *error
  /api/queues/{name}/remove:
    parameters: *queue
    post:
      tags: [Queues]
      operationId: removeItems
      summary: Remove the selected waiting or retained items from a queue, which may be running
      parameters: [*withProgress]
      requestBody: &selected {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Selection"}}}}
      responses: *result
  /api/queues/{name}/resend:
    parameters: *queue
    post:
      tags: [Queues]
      operationId: resendItems
      summary: Queue the selected retained items again, each id once
      parameters: [*withProgress]
      requestBody: &transfer {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/MoveRequest"}}}}
      responses: *result
  /api/queues/{name}/import:
    parameters: *queue
    post:
      tags: [Queues]
      operationId: importItems
      summary: Store exported items with their ids and arrival times
      parameters:
        - {name: dry_run, in: query, description: Only check and count the records., schema: {type: boolean}}
        - {name: file, in: query, description: The name to use in the message about a bad record., schema: {type: string}}
        - {name: line, in: query, description: The number of the body's first line in that file., schema: {type: integer, minimum: 1}}
      requestBody:
        required: true
        description: Items, one after another, of at most 256 MiB in all. If one is bad, none is stored.
        content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/Item"}}}
      responses: *count
  /api/queues/{name}/attempts:
    parameters: *queue
    get:
      tags: [Queues]
      operationId: listAttempts
      summary: List a queue's last 50 requests, the oldest first
      responses:
        "200": {description: The requests., content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Attempt"}}}}}
        default: *error
  /api/queues/{name}/drain:
    parameters: *queue
    post:
      tags: [Queues]
      operationId: drainQueue
      summary: Send what waits, and answer once the queue is empty
      responses: &done
        "200": {description: Done., content: *object}
        default: *error
  /api/queues/{name}/move:
    parameters: *queue
    post:
      tags: [Queues]
      operationId: moveQueue
      summary: Move the selected waiting items, or all, into another queue
      parameters: [*withProgress]
      requestBody: *transfer
      responses: *result
  /api/queues/{name}/dead:
    parameters: *queue
    get:
      tags: [Queues]
      operationId: listDeadLetters
      summary: Stream the selected dead letters, oldest first
      parameters:
        - *byId
        - *byWhere
        - *byMatch
        - *bySince
        - *byUntil
        - &byCause {name: cause, in: query, description: The id of one group of the summary., schema: {type: string}}
        - *byBound
        - *limit
        - *pageAfter
        - *itemPreview
      responses: *stream
  /api/queues/{name}/dead/count:
    parameters: *queue
    get:
      tags: [Queues]
      operationId: countDeadLetters
      summary: Count the selected dead letters
      parameters: &deadTally [*byId, *byWhere, *byMatch, *bySince, *byUntil, *byCause, *byBound, *withProgress]
      responses: *result
  /api/queues/{name}/dead/summary:
    parameters: *queue
    get:
      tags: [Queues]
      operationId: summarizeDeadLetters
      summary: Group the selected dead letters by cause
      parameters: *deadTally
      responses:
        "200":
          description: The summary. With progress, a Result a line, then the Summary, and then a StreamEnd.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Summary"}}
            application/x-ndjson:
              schema: {anyOf: [$ref: "#/components/schemas/Summary", $ref: "#/components/schemas/StreamEnd"]}
        default: *error
  /api/queues/{name}/dead/replay:
    parameters: *queue
    post:
      tags: [Queues]
      operationId: replayDeadLetters
      summary: Put the selected dead letters back in their queue
      parameters: [*withProgress]
      requestBody: *selected
      responses: *result
  /api/queues/{name}/dead/purge:
    parameters: *queue
    post:
      tags: [Queues]
      operationId: purgeDeadLetters
      summary: Delete the selected dead letters
      parameters: [*withProgress]
      requestBody: *selected
      responses: *result
  /api/subqueues/{name}:
    parameters: &subqueue [$ref: "#/components/parameters/Subqueue"]
    get:
      tags: [Queues]
      operationId: getSubqueue
      summary: Show a subqueue's status
      responses:
        "200": {description: The status., content: {application/json: {schema: {$ref: "#/components/schemas/SubqueueDetail"}}}}
        default: *error
  /api/subqueues/{name}/items:
    parameters: *subqueue
    get: {tags: [Queues], operationId: headSubqueue, summary: Stream a subqueue's first items, responses: *stream,
      parameters: [*byId, *byWhere, *byMatch, *bySince, *byUntil, *limit, *pageAfter, *itemPreview]}
  /api/subqueues/{name}/stop:
    parameters: *subqueue
    post:
      tags: [Queues]
      operationId: stopSubqueue
      summary: Stop sending, and answer once nothing is in flight
      responses: &ordered
        "200": {description: The new status., content: {application/json: {schema: {$ref: "#/components/schemas/Subqueue"}}}}
        default: *error
  /api/subqueues/{name}/start:
    parameters: *subqueue
    post: {tags: [Queues], operationId: startSubqueue, summary: Resume sending at once, responses: *ordered}
  /api/subqueues/{name}/start-one:
    parameters: *subqueue
    post: {tags: [Queues], operationId: startSubqueueOneByOne, summary: Resume with one item a request, responses: *ordered}
  /api/subqueues/{name}/pop:
    parameters: *subqueue
    post:
      tags: [Queues]
      operationId: popSubqueue
      summary: Remove the first item of a stopped subqueue
      responses:
        "200": {description: The item., content: {application/json: {schema: {$ref: "#/components/schemas/Item"}}}}
        default: *error
  /api/subqueues/{name}/skip:
    parameters: *subqueue
    post:
      tags: [Queues]
      operationId: skipItem
      summary: Make a dead letter of the first item, which must have failed
      parameters: [{name: id, in: query, description: Refuse unless this item is the first., schema: {type: string}}]
      responses:
        "200": {description: The item., content: {application/json: {schema: {$ref: "#/components/schemas/Item"}}}}
        default: *error
  /api/subqueues/{name}/clear:
    parameters: *subqueue
    post: {tags: [Queues], operationId: clearSubqueue, summary: Empty a stopped or orphaned subqueue, responses: *count}

  /api/reload:
    post: {tags: [Daemon], operationId: reload, summary: "Apply the configuration file, or say why not", responses: *done}
  /api/token:
    get:
      tags: [Daemon]
      operationId: getToken
      summary: Show the admin token
      responses:
        "200": {description: The token., content: {application/json: {schema: {$ref: "#/components/schemas/Token"}}}}
        default: *error
  /metrics:
    get:
      tags: [Daemon]
      operationId: getMetrics
      summary: Show metrics for Prometheus
      security: [{metricsToken: []}, {adminToken: []}, {}]
      responses:
        "200": {description: The metrics., content: *text}
        default: *error
  /healthz:
    x-public-listen: true
    get:
      tags: [Daemon]
      operationId: getHealth
      summary: Say that the daemon runs
      security: []
      responses:
        "200": {description: It does., content: *text}
  /readyz:
    x-public-listen: true
    get:
      tags: [Daemon]
      operationId: getReadiness
      summary: Say whether events can be stored
      security: []
      responses:
        "200": {description: "They can, whether or not destinations are up.", content: *text}
        "503": *later

  /ui:
    get:
      tags: [Dashboard]
      summary: Redirect to /ui/
      security: []
      responses: {"302": {description: To the dashboard.}}
  /ui/:
    get:
      tags: [Dashboard]
      summary: Show the dashboard
      security: []
      responses:
        "200": {description: The dashboard., content: &html {text/html: {schema: {type: string}}}}
        "401": {description: The sign-in page., content: *html}
  /ui/{file}:
    parameters: [{name: file, in: path, required: true, schema: {type: string}}]
    get:
      tags: [Dashboard]
      summary: Serve a script, style sheet or image
      security: []
      responses: {"200": {description: The file.}, default: *error}
  /ui/session:
    post:
      tags: [Dashboard]
      summary: Sign in, with the admin token or the pass in a sign-in link
      security: []
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, properties: {token: {type: string}, link: {type: string}}}}}
      responses:
        "200":
          description: A session, which the dashboard sends as its bearer token.
          content: {application/json: {schema: {type: object, properties: {session: {type: string}}}}}
        default: *error
    delete: {tags: [Dashboard], summary: Sign out, security: [], responses: *done}
  /api/ui/link:
    post:
      tags: [Dashboard]
      summary: Make a sign-in link
      responses:
        "200": {description: The link., content: {application/json: {schema: {$ref: "#/components/schemas/SignInLink"}}}}
        default: *error
  /api/ui/about:
    get:
      tags: [Dashboard]
      summary: Show the version and the node
      responses:
        "200":
          description: Only a node of a cluster has a name.
          content: {application/json: {schema: {type: object, properties: {version: {type: string}, node: {type: string}}}}}
        default: *error

components:
  securitySchemes:
    adminToken: {type: http, scheme: bearer, description: "auth.admin_token, or what `hubctl token` prints."}
    publishToken: {type: http, scheme: bearer, description: "auth.publish_token, or one of auth.tokens that can publish."}
    registerToken: {type: http, scheme: bearer, description: One of auth.tokens that can register.}
    metricsToken: {type: http, scheme: bearer, description: "auth.publish_token, or one of auth.tokens with the right metrics."}
    inboxToken: {type: http, scheme: bearer, description: One of auth.tokens with the right inbox.}

  parameters:
    Id: {name: id, in: path, required: true, schema: {type: string}}
    Queue: {name: name, in: path, required: true, description: A queue's id., schema: {type: string}}
    Subqueue: {name: name, in: path, required: true, description: "ID for a queue's first subqueue, ID.2 for its second.", schema: {type: string}}
    Rest: {name: rest, in: path, required: true, description: "The rest of the path, which may hold slashes.", schema: {type: string}}
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      description: A repeat with the same URL, key and body gives its events the same ids.
      schema: {type: string}
    ContentEncoding: {name: Content-Encoding, in: header, schema: {type: string, enum: [gzip, identity]}}

  responses:
    Error:
      description: What is wrong, and what to do.
      content: &fault {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Later:
      description: It cannot be stored now. Send it again.
      headers: {Retry-After: {description: Seconds., schema: {type: integer}}}
      content: *fault

  schemas:
    Error:
      type: object
      required: [code, message]
      properties:
        code:
          type: string
          enum: [invalid, unauthorized, forbidden, not_found, method_not_allowed, timeout, conflict, too_large,
            unsupported_encoding, queue_full, overloaded, unavailable, internal]
        message: {type: string}
    Count: {type: object, properties: {count: *int64}}
    Token: {type: object, properties: {token: {type: string}}}
    SignInLink: {type: object, properties: {url: {type: string}, expires: &time {type: string, format: date-time}}}

    Queue:
      type: object
      properties:
        id: {type: string}
        url: {type: string, description: With secrets masked.}
        format: {type: string}
        dead: *int64
        disk_bytes: *int64
        max_size: *int64
        counters: {$ref: "#/components/schemas/Counters"}
        warning: {type: string}
        unknown: {type: boolean, description: "Storage could not be asked, so the figures mean nothing."}
        retain_seconds: {type: number}
        retained: *int64
        retained_bytes: *int64
        nodes: &nodes {type: array, items: {$ref: "#/components/schemas/Node"}}
        refusals: {$ref: "#/components/schemas/Refusals"}
        disk: {$ref: "#/components/schemas/Disk"}
        subqueues: {type: array, items: {$ref: "#/components/schemas/Subqueue"}}
    Daemon:
      type: object
      properties:
        node: {type: string, description: Its name in a cluster.}
        disks: {type: array, items: {$ref: "#/components/schemas/Disk"}}
        refusals: {$ref: "#/components/schemas/Refusals"}
        warnings: *strings
    Disk:
      type: object
      description: A file system or, in a cluster, the stream. Both sizes are 0 if they are not known.
      properties:
        path: {type: string}
        free_bytes: *int64
        total_bytes: *int64
        error: {type: string, description: Why it takes no events now.}
    Refusals:
      type: object
      description: Publishers' requests that this node has refused since it started.
      properties:
        count: *int64
        by_code: {type: object, additionalProperties: *int64}
        last: {$ref: "#/components/schemas/Refusal"}
    Refusal: {type: object, properties: {time: *time, client: {type: string}, code: {type: string}, message: {type: string}}}
    Node:
      type: object
      description: One address of a destination that has several.
      properties:
        url: {type: string, description: With secrets masked.}
        state: {type: string, enum: [up, resting]}
        state_seconds: {type: number, description: How long it has left to rest.}
        error: {type: string}
    Attempt:
      type: object
      properties:
        time: *time
        subqueue: {type: string}
        url: {type: string, description: With secrets masked.}
        status: {type: integer, description: 0 if there was no reply.}
        duration_seconds: {type: number}
        items: {type: integer}
        first_id: {type: string}
        error: {type: string}
    Counters:
      type: object
      description: Items since this node opened the queue.
      properties:
        published: *int64
        replayed: *int64
        delivered: *int64
        rejected: *int64
        removed: *int64
        dropped: *int64
        damaged: *int64
        filtered: *int64
        condition_errors: *int64
    Subqueue:
      type: object
      properties:
        name: {type: string}
        node: {type: string, description: The node of a cluster that delivers it.}
        state: {type: string, enum: [running, stopping, stopped, orphaned, unknown]}
        one_by_one: {type: boolean}
        status: {type: string, enum: [idle, sending, retrying]}
        status_seconds: {type: number, description: "How long it has been sending, or how long until it retries."}
        error: {type: string, description: Set while it is failing.}
        last_error: {$ref: "#/components/schemas/Failure"}
        requests_sent: *int64
        requests_failed: *int64
        item_sent: *int64
        items: *int64
        bytes: *int64
        oldest: *time
        deferred: {type: integer, format: int64, description: The part of items that is retried apart from the rest.}
        deferred_error: {type: string}
        items_diverted: {type: integer, format: int64, description: Sent items that the destination put in a failure store.}
        dropped: {type: integer, format: int64, description: "What its node has dropped from the whole queue, on that node's first subqueue only."}
        failed_head: {type: string, description: The id of the item that a skip would take.}
        head_failures: {type: integer, description: How often the first item has failed on its own account.}
        waits_for_min_items: {type: integer, description: "min_items, while fewer items than that wait."}
        stop_reason: {type: string, description: Set if the daemon stopped it by itself.}
        hint: {type: string, description: What to do about a subqueue that is stuck.}
    SubqueueDetail:
      allOf:
        - $ref: "#/components/schemas/Subqueue"
        - type: object
          description: What it shares with its whole queue.
          properties:
            queue: {type: string}
            dead: *int64
            warning: {type: string}
            refused: *int64
            filtered: *int64
            retained: *int64
            nodes: *nodes
            disk: {$ref: "#/components/schemas/Disk"}
            subqueues: *strings
    Failure:
      type: object
      properties: {time: *time, status: {type: integer, description: 0 if there was no reply.}, reason: {type: string}}
    Item:
      type: object
      description: A waiting event; a retained one, which also has delivered; or a dead letter, which also has status, reason and arrived.
      required: [id, time, kind]
      properties:
        id: {type: string}
        time: {type: string, format: date-time, description: "When it arrived or, for a dead letter, was rejected."}
        status: {type: integer}
        reason: {type: string}
        arrived: *time
        kind: {type: string, enum: [raw, json, action]}
        delivered: *time
        type: {type: string}
        tags: *strings
        hops: {type: integer, description: The number of handlers that the event came through.}
        fanout: {type: integer, description: How far those handlers multiplied it.}
        method: {type: string, description: "Of a request that is relayed, as are path, query and headers."}
        path: {type: string}
        query: {type: string}
        headers: {type: object, additionalProperties: *strings}
        sender: {type: string}
        verified: {type: boolean, description: The request's signature was checked when it arrived.}
        topic: {type: string, description: Of a WebSub update.}
        size: {type: integer, description: "The length of the whole body, where a preview has cut it."}
        body: {type: string}
        body_base64: &base64 {type: string, format: byte, description: "In place of a body that is not UTF-8."}
    StreamEnd:
      type: object
      description: With an error, the lines before it are not all.
      required: [end]
      properties: {end: {type: boolean}, next: {type: string}, error: {$ref: "#/components/schemas/Error"}}
    Selection:
      type: object
      description: An item must meet every term. A command needs ids, a term or all, but for a move. An empty term is refused.
      properties:
        ids: *strings
        all: {type: boolean}
        where: {type: string, description: A condition on the event's fields.}
        match: {type: string, description: "Text in the body, or in a dead letter's reason."}
        since: {type: string, description: "Arrived at or after this: RFC 3339, a date in UTC, or an age such as 2h."}
        until: {type: string, description: Arrived before this.}
        delivered: {type: boolean, description: Retained items in place of waiting ones.}
        cause: {type: string, description: The id of one group of dead letters.}
        bound: {type: string, description: From an earlier count or dry run. Leaves out what was stored after it.}
        dry_run: {type: boolean, description: Only count.}
    MoveRequest:
      allOf:
        - $ref: "#/components/schemas/Selection"
        - {type: object, properties: {to: {type: string, description: A move needs it. A resend without it goes to the queue itself.}}}
    Result:
      type: object
      required: [count]
      properties:
        count: *int64
        examined: {type: integer, format: int64, description: "In a report of progress, with total."}
        total: *int64
        condition_errors: {type: integer, format: int64, description: Items left out because the condition failed on them.}
        bound: {type: string, description: Set by a count and a dry run.}
        warning: {type: string}
    Summary:
      allOf:
        - $ref: "#/components/schemas/Result"
        - {type: object, properties: {causes: {type: array, items: {$ref: "#/components/schemas/Cause"}}}}
    Cause:
      type: object
      properties:
        cause: {type: string}
        count: *int64
        status: {type: integer}
        reason: {type: string, description: "With ids, values and positions taken out."}
        first: *time
        last: *time

    Registration:
      type: object
      required: [type]
      properties:
        type: &types
          description: A subscription may list several types, and each may end in *.
          oneOf: [{type: string}, *strings]
        tags: *strings
        description: {type: string}
        where: &where {type: string, description: A condition that the events must meet.}
        remove: &remove {type: array, items: {type: string}, description: The paths of fields to remove.}
        set: &set {type: object, description: Paths and the constant values to give them.}
        retain: &retain {type: string, example: 48h, description: How long a subscription keeps delivered events.}
        handler:
          type: object
          description: A subscription needs one, and an endpoint has none.
          required: [name]
          properties: {name: {type: string, example: pass-through}, config: {type: object}}
    Registered:
      type: object
      properties:
        id: {type: string}
        description: {type: string}
        type: *types
        tags: *strings
        where: *where
        remove: *remove
        set: *set
        configured: {type: boolean, description: It comes from the configuration file.}
    Endpoint:
      allOf:
        - $ref: "#/components/schemas/Registered"
        - {type: object, properties: {created: {type: string, format: date-time, nullable: true}}}
    Subscription:
      allOf:
        - $ref: "#/components/schemas/Registered"
        - type: object
          properties:
            handler_name: {type: string}
            handler_config: {type: object, description: With secrets masked.}
            retain: *retain
            owner: {type: string, description: "The name of the token that registered it, unless that was the admin's."}
            problem: {type: string, description: Why this daemon cannot run it.}

    Record:
      type: object
      properties:
        id: *int64
        sender: {type: string}
        method: {type: string}
        path: {type: string}
        query: {type: string}
        headers: {type: object, additionalProperties: *strings}
        referrer: {type: string}
        timestamp: *time
        size: {type: integer, description: "Of the whole body, also in a preview."}
        body: {type: string}
        body_base64: *base64
        verified: {type: boolean}
        claimed_until: *time
        deleted: *time
    RecordSelection:
      type: object
      description: Ids, a term or all. The sender may narrow the last two.
      properties:
        ids: {type: array, maxItems: 10000, items: *int64}
        all: {type: boolean}
        sender: {type: string}
        where: {type: string}
        match: {type: string}
        since: {type: string}
        until: {type: string}
        delivered: {type: boolean}
        dry_run: {type: boolean}
        bound: {type: string, description: From a dry run. It leaves out the records that arrived after that.}
    InboxSummary:
      type: object
      properties: {records: *int64, disk_bytes: *int64, max_size: *int64, retain: {type: string}, senders: *strings}
    Replayed:
      type: object
      properties:
        count: *int64
        skipped: *int64
        examined: *int64
        total: *int64
        condition_errors: *int64
        bound: {type: string}
        warning: {type: string}
    Claim:
      type: object
      properties:
        sender: {type: string}
        limit: {type: integer, minimum: 1, maximum: 1000, default: 1}
        lease: {type: string, default: 30s, description: A duration of up to 24h.}
        after: *int64
    Renewal:
      type: object
      required: [claimed_until]
      properties:
        claimed_until: *time
        lease: {type: string, default: 30s, description: From now. 0s gives the record up.}
    Renewed: {type: object, properties: {claimed_until: *time}}

    WebSub:
      type: object
      properties:
        url: {type: string}
        node: {type: string}
        topics: *int64
        subscribers: *int64
        failing: *int64
        failing_topics: *int64
        verifying: *int64
        fetching: *int64
        waiting: *int64
        stored_bytes: *int64
    Subscriber:
      type: object
      properties:
        id: {type: string}
        topic: {type: string}
        callback: {type: string}
        signature: &hash {type: string, enum: [sha1, sha256, sha384, sha512]}
        created: *time
        expires: *time
        waiting: *int64
        error: {$ref: "#/components/schemas/Failure"}
        fetch_error: {$ref: "#/components/schemas/Failure"}
        warning: {type: string}
    SubscriberPage:
      type: object
      properties: {subscribers: {type: array, items: {$ref: "#/components/schemas/Subscriber"}}, next: {type: string}}
    NewSubscriber:
      type: object
      required: [topic, callback]
      properties: {topic: {type: string}, callback: {type: string}, secret: {type: string}, signature: *hash,
        expires: {type: string, description: "An RFC 3339 time, or never."}}
