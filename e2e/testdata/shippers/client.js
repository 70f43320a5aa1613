// Sends each line of its input through the official client: the first as a single document, the rest in bulk.
const { Client } = require('@elastic/elasticsearch')
const [node, password, index] = process.argv.slice(2)
const [first, ...rest] = require('fs').readFileSync(0, 'utf8').trim().split('\n').map((line) => JSON.parse(line))

async function main () {
  const client = new Client({ node, auth: { username: 'any', password } })
  await client.info()
  await client.index({ index, document: first })
  const stats = await client.helpers.bulk({
    datasource: rest,
    onDocument: () => ({ index: { _index: index } }),
    refreshOnCompletion: index
  })
  if (stats.successful !== rest.length) throw new Error(JSON.stringify(stats))
  await client.close()
}

main()
