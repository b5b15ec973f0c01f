package histobridge.bridge;

/** A remote procedure: its name in the Python service's table, and the records that it takes and returns. */
public record Rpc<Q extends Record, R extends Record>(String name, Class<Q> requestType, Class<R> replyType) { }
