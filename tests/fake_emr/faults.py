"""What a test can make go wrong."""

from dataclasses import dataclass, field

NO_CAPACITY = (
    "INTERNAL_ERROR",
    "INTERNAL_ERROR_EC2_INSUFFICIENT_CAPACITY_AZ",
    "The requested instance type is currently unavailable in the availability zone us-east-1a.",
)


class Refusal(Exception):
    """An error reply."""

    def __init__(self, code, message):
        self.code, self.message = code, message


@dataclass
class Faults:
    errors: list = field(default_factory=list)  # (operation, error code): each refuses one call
    lost_replies: list = field(default_factory=list)  # operations: each is carried out once and not answered
    denied: set = field(default_factory=lambda: {"pricing"})  # services or operations that the caller may not use
    expired: bool = False
    start_failure: tuple | None = None  # (reason code, error code, message)
    free_plan: bool = False  # The account may launch none of the types that EMR offers.
    spot_nodes: int = 1000  # how many the Spot market has
    idle_policy_works: bool = True  # It does not beside an API Gateway endpoint with private DNS.
    cancels: list = field(default_factory=list)  # each is the status of one cancellation that has no effect
    log_delay: float = 0
    listing_lag: int = 0  # how many listings miss a new cluster or new steps
    page_size: int = 50
    speed: float = 1  # how much faster the rate limits refill and the idle timers run

    def check(self, service, operation):
        if self.expired:
            raise Refusal("ExpiredToken", "The security token included in the request is expired")
        if {service, operation} & self.denied:
            raise Refusal("AccessDenied", f"The caller is not authorized to perform: {service}:{operation}")
        for error in self.errors:
            if error[0] == operation:
                self.errors.remove(error)
                raise Refusal(error[1], f"Injected {error[1]}")
