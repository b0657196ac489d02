ALTER TABLE executions ADD COLUMN cpu_wait_ms BIGINT;
