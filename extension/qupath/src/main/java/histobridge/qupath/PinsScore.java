package histobridge.qupath;

import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import qupath.lib.objects.PathObject;

/**
 * The PINS prediction for one TMA core, annotation or whole image.
 *
 * @param figures the measurements of {@code parent} by name; an undefined one is absent
 * @param notes the warnings of the whole run
 */
public record PinsScore(PathObject parent, String text, Map<String, Double> figures, List<String> notes) {
    /** Returns one line for {@code scores}, followed by the notes of their run. */
    public static String summarise(List<PinsScore> scores) {
        var counts = scores.stream().map(score -> score.figures().get("PINS: Called positive"))
            .collect(Collectors.groupingBy(call -> call == null ? -1 : call.intValue(), Collectors.counting()));
        String line = scores.size() == 1 ? scores.getFirst().text() : "%d positive, %d negative, %d with no call"
            .formatted(counts.getOrDefault(1, 0L), counts.getOrDefault(0, 0L), counts.getOrDefault(-1, 0L));
        return line + scores.getFirst().notes().stream().map(note -> "\n  " + note).collect(Collectors.joining());
    }

    @Override
    public String toString() {
        return text;
    }
}
