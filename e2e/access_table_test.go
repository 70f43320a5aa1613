package e2e

// callers is a set of the kinds of caller.
type callers uint

const (
	stranger callers = 1 << iota // no token, from another machine
	wrongToken
	publicListener // the admin token, at public_listen
	localProgram   // no token, on a daemon that trusts local callers
	publishToken
	canPublish
	canMetrics
	canRegister
	canInbox
	dashboardSession
	adminToken
	controlSocket

	admins             = adminToken | controlSocket
	adminsAndDashboard = admins | dashboardSession
	tokenPublishers    = admins | publishToken | canPublish
	publishers         = tokenPublishers | localProgram
	scrapers           = admins | publishToken | canMetrics | localProgram
	registrars         = admins | canRegister
	workers            = adminsAndDashboard | canInbox
	anyone             = ^callers(0)
	signIn             = anyone &^ publicListener
)

// openWithASecretID has the operations that anyone may call if the endpoint's id is a UUID.
var openWithASecretID = []string{
	"GET /publish/{id}",
	"POST /publish/{id}",
	"POST /publish/{id}/v1/logs",
}

// whoMayCall has a row for each operation of the OpenAPI file.
var whoMayCall = map[string]callers{
	"POST /hooks/{sender}":        anyone,
	"POST /hooks/{sender}/{rest}": anyone,
	"POST /hub":                   anyone,
	"GET /counter.svg":            anyone,
	"GET /counter.php":            anyone,
	"GET /healthz":                anyone,
	"GET /readyz":                 anyone,

	"GET /ui":            signIn,
	"GET /ui/":           signIn,
	"GET /ui/{file}":     signIn,
	"POST /ui/session":   signIn,
	"DELETE /ui/session": signIn,

	"POST /queues/{id}":                        publishers,
	"GET /queues/{id}":                         publishers,
	"POST /queues/{id}/":                       publishers,
	"GET /queues/{id}/":                        publishers,
	"POST /queues/{id}/_batch":                 publishers,
	"POST /queues/{id}/_bulk":                  publishers,
	"PUT /queues/{id}/_bulk":                   publishers,
	"POST /queues/{id}/_bulk/":                 publishers,
	"PUT /queues/{id}/_bulk/":                  publishers,
	"POST /queues/{id}/{index}/_bulk":          publishers,
	"PUT /queues/{id}/{index}/_bulk":           publishers,
	"POST /queues/{id}/{index}/_bulk/":         publishers,
	"PUT /queues/{id}/{index}/_bulk/":          publishers,
	"GET /queues/{id}/{api}":                   publishers,
	"GET /queues/{id}/{api}/{rest}":            publishers,
	"GET /publish/{id}":                        publishers,
	"POST /publish/{id}":                       publishers,
	"POST /topics":                             publishers,
	"POST /queues/{id}/{index}/_doc":           publishers,
	"POST /queues/{id}/{index}/_doc/":          publishers,
	"POST /queues/{id}/{index}/_doc/{doc}":     publishers,
	"PUT /queues/{id}/{index}/_doc/{doc}":      publishers,
	"POST /queues/{id}/{index}/_create/{doc}":  publishers,
	"PUT /queues/{id}/{index}/_create/{doc}":   publishers,
	"GET /publish/{id}/":                       publishers,
	"POST /publish/{id}/_bulk":                 publishers,
	"PUT /publish/{id}/_bulk":                  publishers,
	"POST /publish/{id}/_bulk/":                publishers,
	"PUT /publish/{id}/_bulk/":                 publishers,
	"POST /publish/{id}/{index}/_bulk":         publishers,
	"PUT /publish/{id}/{index}/_bulk":          publishers,
	"POST /publish/{id}/{index}/_bulk/":        publishers,
	"PUT /publish/{id}/{index}/_bulk/":         publishers,
	"POST /publish/{id}/{index}/_doc":          publishers,
	"POST /publish/{id}/{index}/_doc/":         publishers,
	"POST /publish/{id}/{index}/_doc/{doc}":    publishers,
	"PUT /publish/{id}/{index}/_doc/{doc}":     publishers,
	"POST /publish/{id}/{index}/_create/{doc}": publishers,
	"PUT /publish/{id}/{index}/_create/{doc}":  publishers,
	"GET /publish/{id}/{api}":                  publishers,
	"GET /publish/{id}/{api}/{rest}":           publishers,
	"POST /queues/{id}/v1/logs":                publishers,
	"POST /publish/{id}/v1/logs":               publishers,
	"POST /queues/{id}/v1/traces":              publishers,
	"POST /queues/{id}/v1/metrics":             publishers,
	"POST /publish/{id}/v1/traces":             publishers,
	"POST /publish/{id}/v1/metrics":            publishers,

	"POST /publish": tokenPublishers,

	"GET /metrics": scrapers,

	"POST /subscription":        registrars,
	"GET /subscriptions":        registrars,
	"GET /subscription/{id}":    registrars,
	"PUT /subscription/{id}":    registrars,
	"DELETE /subscription/{id}": registrars,

	"GET /api/inbox/summary":     workers,
	"GET /api/inbox":             workers,
	"GET /api/inbox/{id}":        workers,
	"DELETE /api/inbox/{id}":     workers,
	"POST /api/inbox/delete":     workers,
	"POST /api/inbox/claim":      workers,
	"POST /api/inbox/{id}/renew": workers,

	"GET /api/endpoints":                       adminsAndDashboard,
	"POST /api/inbox/replay":                   adminsAndDashboard,
	"GET /api/websub":                          adminsAndDashboard,
	"GET /api/websub/subscribers":              adminsAndDashboard,
	"GET /api/websub/subscribers/{id}":         adminsAndDashboard,
	"GET /api/queues":                          adminsAndDashboard,
	"GET /api/queues/{name}":                   adminsAndDashboard,
	"GET /api/queues/{name}/items":             adminsAndDashboard,
	"POST /api/queues/{name}/drain":            adminsAndDashboard,
	"POST /api/queues/{name}/move":             adminsAndDashboard,
	"GET /api/queues/{name}/dead":              adminsAndDashboard,
	"POST /api/queues/{name}/dead/replay":      adminsAndDashboard,
	"POST /api/queues/{name}/dead/purge":       adminsAndDashboard,
	"GET /api/subqueues/{name}":                adminsAndDashboard,
	"GET /api/subqueues/{name}/items":          adminsAndDashboard,
	"POST /api/subqueues/{name}/stop":          adminsAndDashboard,
	"POST /api/subqueues/{name}/start":         adminsAndDashboard,
	"POST /api/subqueues/{name}/start-one":     adminsAndDashboard,
	"POST /api/subqueues/{name}/pop":           adminsAndDashboard,
	"POST /api/subqueues/{name}/clear":         adminsAndDashboard,
	"GET /api/ui/about":                        adminsAndDashboard,
	"GET /api/status":                          adminsAndDashboard,
	"GET /api/queues/{name}/count":             adminsAndDashboard,
	"POST /api/queues/{name}/remove":           adminsAndDashboard,
	"POST /api/queues/{name}/resend":           adminsAndDashboard,
	"POST /api/queues/{name}/import":           adminsAndDashboard,
	"GET /api/queues/{name}/attempts":          adminsAndDashboard,
	"GET /api/queues/{name}/dead/count":        adminsAndDashboard,
	"GET /api/queues/{name}/dead/summary":      adminsAndDashboard,
	"POST /api/subqueues/{name}/skip":          adminsAndDashboard,
	"POST /api/websub/subscribers/{id}/resend": adminsAndDashboard,

	"POST /endpoint":                      admins,
	"GET /endpoints":                      admins,
	"GET /endpoint/{id}":                  admins,
	"DELETE /endpoint/{id}":               admins,
	"POST /api/websub/subscribers":        admins,
	"DELETE /api/websub/subscribers/{id}": admins,
	"POST /api/reload":                    admins,
	"GET /api/token":                      admins,
	"POST /api/ui/link":                   admins,

	"GET /api/subscriptions": registrars | dashboardSession,
}
