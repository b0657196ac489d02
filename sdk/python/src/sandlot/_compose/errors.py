"""The failures that a harness must not count against the agent."""


class ComposeError(ValueError):
    """The task's definition is malformed, does not build, or asks for what Sandlot cannot do."""


class ServiceError(RuntimeError):
    """A service failed or stayed unhealthy while the sandboxes were starting."""


class InfrastructureError(RuntimeError):
    """The server failed or refused, or a sandbox was lost."""
