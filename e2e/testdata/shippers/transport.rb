# Sends each line of its input in a request of its own, with the transport set up as Fluentd's output does it.
require "elasticsearch/transport"

client = Elasticsearch::Transport::Client.new(url: ARGV[0], reload_connections: Integer(ARGV[1]))
$stdin.each_line do |line|
  tries = 0
  begin
    client.perform_request("POST", "_bulk", {}, "{\"index\":{}}\n#{line}", "Content-Type" => "application/x-ndjson")
  rescue StandardError
    # Fluentd sends a chunk again after any error.
    tries += 1
    retry if tries < 3
    raise
  end
end
