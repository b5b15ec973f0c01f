package histobridge.bridge;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonObject;
import com.google.gson.TypeAdapter;
import com.google.gson.stream.JsonReader;
import com.google.gson.stream.JsonWriter;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;
import java.util.stream.IntStream;

/**
 * The wire form of a request or reply record: JSON values, and the binary arrays that they refer to by index. Each
 * {@code byte[]} or {@code double[]} component becomes such an array. Python's {@code Message} defines the layout.
 */
public record Message(JsonObject values, List<byte[]> arrays) {
    private static final Gson GSON = new Gson();

    private record Header(JsonObject values, int[] arrayBytes) { }

    /** Serializes {@code record}, omitting components that are null. */
    public static Message of(Record record) {
        var arrays = new ArrayList<byte[]>();
        return new Message(createGson(arrays).toJsonTree(record).getAsJsonObject(), arrays);
    }

    public <T> T toRecord(Class<T> type) {
        return createGson(arrays).fromJson(values, type);
    }

    public byte[] encode() {
        int[] sizes = arrays.stream().mapToInt(array -> array.length).toArray();
        byte[] header = GSON.toJson(new Header(values, sizes)).getBytes(UTF_8);
        var buffer = wrap(new byte[IntStream.of(sizes).reduce(Integer.BYTES + header.length, Math::addExact)]);
        buffer.putInt(header.length).put(header);
        arrays.forEach(buffer::put);
        return buffer.array();
    }

    static Message decode(byte[] encoded) {
        var buffer = wrap(encoded);
        var header = GSON.fromJson(new String(readBytes(buffer, buffer.getInt()), UTF_8), Header.class);
        return new Message(
            header.values(), IntStream.of(header.arrayBytes()).mapToObj(size -> readBytes(buffer, size)).toList());
    }

    /** Returns {@code numbers} as little-endian float64. */
    public static byte[] toBytes(double[] numbers) {
        var buffer = wrap(new byte[Math.multiplyExact(numbers.length, Double.BYTES)]);
        buffer.asDoubleBuffer().put(numbers);
        return buffer.array();
    }

    private static double[] toDoubles(byte[] bytes) {
        var numbers = new double[bytes.length / Double.BYTES];
        wrap(bytes).asDoubleBuffer().get(numbers);
        return numbers;
    }

    private static Gson createGson(List<byte[]> arrays) {
        return new GsonBuilder()
            .registerTypeAdapter(byte[].class, createAdapter(arrays, bytes -> bytes, bytes -> bytes))
            .registerTypeAdapter(double[].class, createAdapter(arrays, Message::toBytes, Message::toDoubles)).create();
    }

    private static <T> TypeAdapter<T> createAdapter(
        List<byte[]> arrays, Function<T, byte[]> encoder, Function<byte[], T> decoder) {
        return new TypeAdapter<T>() {
            @Override
            public void write(JsonWriter writer, T array) throws IOException {
                writer.value(arrays.size());
                arrays.add(encoder.apply(array));
            }

            @Override
            public T read(JsonReader reader) throws IOException {
                return decoder.apply(arrays.get(reader.nextInt()));
            }
        }.nullSafe();
    }

    private static byte[] readBytes(ByteBuffer buffer, int size) {
        var bytes = new byte[size];
        buffer.get(bytes);
        return bytes;
    }

    private static ByteBuffer wrap(byte[] bytes) {
        return ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
    }
}
