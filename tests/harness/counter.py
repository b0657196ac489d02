"""A web server whose count is only in its memory. Perl, because it starts quickly under emulation."""

SOURCE = r"""
use IO::Socket::INET;
my $listener = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 16, ReuseAddr => 1) or die $!;
my $count = 0;
$SIG{PIPE} = "IGNORE";
while (1) {
    my $client = $listener->accept or next;
    while (<$client>) { $count++ if m{^GET /next}; last if /^\r$/ }
    print $client "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: ", length $count, "\r\n\r\n$count";
}
"""


def start_counter(sandbox):
    """Returns its preview URL."""
    sandbox.write("counter.pl", SOURCE)
    return sandbox.serve("exec perl counter.pl", 8000)


def count(sandbox):
    """Adds one, and returns the count."""
    return int(sandbox.fetch(sandbox.expose(8000) + "/next").raise_for_status().text)
