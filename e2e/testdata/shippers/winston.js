// Logs each line of its input through winston-elasticsearch.
const winston = require('winston')
const { ElasticsearchTransport } = require('winston-elasticsearch')
const [node, password, index] = process.argv.slice(2)
const events = require('fs').readFileSync(0, 'utf8').trim().split('\n').map((line) => JSON.parse(line))

const transport = new ElasticsearchTransport({
  index,
  flushInterval: 100,
  clientOpts: { node, auth: { username: 'any', password } }
})
const fail = (error) => {
  console.error(error)
  process.exit(1)
}
transport.on('error', fail)
transport.on('warning', fail)

let answered = 0
transport.client.diagnostic.on('response', (error, reply) => {
  if (error || !reply.body.items) return
  answered += reply.body.items.length
  if (answered === events.length) process.exit(0)
})

const logger = winston.createLogger({ transports: [transport] })
for (const event of events) logger.info('an event', { n: event.n })
