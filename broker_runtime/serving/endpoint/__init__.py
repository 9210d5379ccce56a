"""Request and reply. Only a solution with an endpoint loads this.

Between an endpoint and a reply, each packet travels with a tag: its request, and its share of that request. A brick's
results divide their packet's share among them. A packet that goes no further gives its share back to the endpoint,
as a reply or as nothing, and the request is complete when the shares add up to one.
"""
