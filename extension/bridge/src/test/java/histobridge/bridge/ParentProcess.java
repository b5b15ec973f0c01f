package histobridge.bridge;

import histobridge.protocol.TilProtocol;
import java.io.IOException;

/** A JVM that starts the service, prints its process ID, and waits to be killed or for its input to end. */
final class ParentProcess {
    private ParentProcess() { }

    public static void main(String[] arguments) throws IOException {
        var bridge = new Bridge(Requests.PYTHON, line -> { });
        bridge.call(TilProtocol.RESCORE, Requests.createPhantom(), PixelReader.NONE, Monitor.NONE);
        System.out.println(bridge.getService().getHandle().pid());
        System.in.readAllBytes();
    }
}
