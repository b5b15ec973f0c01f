package histobridge.core;

import com.google.gson.JsonObject;
import java.util.stream.Stream;

/** Formats builder calls as Groovy, for the workflow step that replays a job. */
public final class WorkflowScript {
    private WorkflowScript() { }

    /** Returns a string literal without interpolation. */
    public static String quote(String text) {
        return "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n").replace("\r", "\\r") + "'";
    }

    /** Returns a {@code set} call for each of {@code settings}. */
    public static Stream<String> formatSettings(JsonObject settings) {
        return settings.entrySet().stream().map(entry -> {
            var value = entry.getValue().getAsJsonPrimitive();
            return ".set(" + quote(entry.getKey()) + ", " + (value.isNumber() ? value : quote(value.getAsString()))
                + ")";
        });
    }
}
