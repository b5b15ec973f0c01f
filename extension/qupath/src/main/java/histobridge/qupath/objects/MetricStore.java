package histobridge.qupath.objects;

import java.util.Map;
import qupath.lib.objects.PathObject;

/** The measurements and metadata of one job on a scope's parent, whose names start with {@code prefix + ": "}. */
public record MetricStore(String prefix) {
    private static final String CURRENT = "current";

    /** Replaces the previous values of {@code parent}, and clears its stale flag. The caller fires the event. */
    public void replace(PathObject parent, Map<String, Double> metrics, Map<String, String> texts) {
        try (var measurements = parent.getMeasurementList()) {
            measurements.removeAll(measurements.getNames().stream().filter(this::hasPrefix).toArray(String[]::new));
            metrics.forEach(measurements::put);
            measurements.put(prefix + ": Stale", 0);
        }
        var metadata = parent.getMetadata();
        metadata.keySet().stream().filter(this::hasPrefix).toList().forEach(metadata::remove);
        metadata.putAll(texts);
        metadata.put(prefix + " status", CURRENT);
    }

    public boolean hasPrefix(String name) {
        return name.startsWith(prefix + ": ");
    }

    public boolean isStale(PathObject parent) {
        return !CURRENT.equals(parent.getMetadata().get(prefix + " status"));
    }

    /** Updates the stale flag. {@code changedInputs} names in the status what can have changed. */
    public void setStale(Scope scope, boolean isStale, String changedInputs) {
        if (isStale != isStale(scope.parent())) {
            scope.parent().getMetadata()
                .put(prefix + " status", isStale ? "stale: " + changedInputs + " changed; run again" : CURRENT);
            try (var measurements = scope.parent().getMeasurementList()) {
                measurements.put(prefix + ": Stale", isStale ? 1 : 0);
            }
            ViewerUpdates.fireStaleFlagChanged(scope);
        }
    }
}
