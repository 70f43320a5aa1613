CREATE TABLE IF NOT EXISTS events (time DateTime, level String, message String)
ENGINE = MergeTree PARTITION BY toYYYYMM(time) ORDER BY time
