"""Questions put to the state: fits, screens, advice and reservations.

Requests come in and responses go out as messages, whether from gRPC or from the command line.
What is quick is answered on the event loop; the rest goes to a worker with its own copy.
"""
