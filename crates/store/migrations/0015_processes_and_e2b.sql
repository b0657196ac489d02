-- Null if the sandbox's agent did not tell it.
ALTER TABLE executions ADD COLUMN pid BIGINT;
