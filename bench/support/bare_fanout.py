"""A grpc.aio server that only sends each posted message to every watcher. It prints its address."""

import asyncio

import grpc
import uvloop


async def serve():
    posted, message = asyncio.Event(), b""

    async def post(request, _):
        nonlocal message
        message = request
        posted.set()
        posted.clear()
        return b""

    async def watch(*_):
        while True:
            sent = message
            yield sent
            if sent is message:
                await posted.wait()

    methods = {
        "Post": grpc.unary_unary_rpc_method_handler(post),
        "Watch": grpc.unary_stream_rpc_method_handler(watch),
    }
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Bare", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"127.0.0.1:{port}", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(serve())
