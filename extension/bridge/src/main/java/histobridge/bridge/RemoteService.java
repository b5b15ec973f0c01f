package histobridge.bridge;

/** The interface of the Python service. Public because py4j creates a proxy for it. */
public interface RemoteService {
    /** Runs the procedure {@code name}. On failure, the reply has the value {@code error}. */
    byte[] run(String name, String requestBase64, JobHost host);

    /** Requests cancellation of the running procedure, if any. */
    void cancel();
}
