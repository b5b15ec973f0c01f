package histobridge.bridge;

import static java.nio.charset.StandardCharsets.US_ASCII;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.io.IOException;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class MessageTest {
    private record Sample(
        Map<String, List<String>> texts, double number, byte[] bytes, double[] numbers, byte[] absent) { }

    private record WireSample(String text, double[] numbers) { }

    @Test
    void preservesRandomValuesAndArrays() {
        var random = new Random(1);
        for (int example = 0; example < 300; example++) {
            // Arbitrary bits include NaNs, infinities and subnormal numbers.
            double[] numbers = random.longs(random.nextInt(40)).mapToDouble(Double::longBitsToDouble).toArray();
            var bytes = new byte[random.nextInt(example % 50 == 0 ? 100_000 : 9)];
            random.nextBytes(bytes);
            var texts = Map.of("key " + generateText(random),
                Stream.generate(() -> generateText(random)).limit(random.nextInt(4)).toList());
            double number = random.nextGaussian() * Math.pow(10, random.nextInt(-300, 300));

            var message = Message.decode(Message.of(new Sample(texts, number, bytes, numbers, null)).encode());

            var decoded = message.toRecord(Sample.class);
            assertEquals(texts, decoded.texts());
            assertEquals(number, decoded.number());
            assertArrayEquals(bytes, decoded.bytes());
            assertArrayEquals(numbers, decoded.numbers());
            assertFalse(message.values().has("absent"));
        }
    }

    /** test_message.py checks that Python writes the same bytes. */
    @Test
    void decodesPythonWireFormat() throws IOException {
        try (var stream = getClass().getResourceAsStream("message.hex")) {
            String hex = new String(stream.readAllBytes(), US_ASCII).replaceAll("\\s", "");
            var decoded = Message.decode(HexFormat.of().parseHex(hex)).toRecord(WireSample.class);
            assertEquals("µm² \"組織\" 🔬\n", decoded.text());
            assertArrayEquals(new double[] {0.1, -2e300, Double.POSITIVE_INFINITY}, decoded.numbers());
        }
    }

    private static String generateText(Random random) {
        int limit = random.nextBoolean() ? 128 : Character.MAX_CODE_POINT;
        int[] codePoints = random.ints(random.nextInt(12), 0, limit)
            .filter(codePoint -> Character.getType(codePoint) != Character.SURROGATE).toArray();
        return new String(codePoints, 0, codePoints.length);
    }
}
